#include "vmm/base/relay.h"

#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/clock.h"

enum {
    PARTING_MILLISECONDS = 5000
};

struct direction {
    int from;
    int to;
    bool ended;
    size_t size;
    size_t sent;
    char buffer[64 << 10];
};

static struct pollfd next_wait(const struct direction *direction)
{
    if (direction->ended)
        return (struct pollfd){.fd = -1};
    if (direction->sent < direction->size)
        return (struct pollfd){.fd = direction->to, .events = POLLOUT};
    return (struct pollfd){.fd = direction->from, .events = POLLIN};
}

/* False if the source has failed, which ends the relay. */
static bool advance(struct direction *direction)
{
    if (direction->sent == direction->size) {
        ssize_t size =
            recv(direction->from, direction->buffer, sizeof direction->buffer, MSG_DONTWAIT);
        if (size < 0)
            return errno == EAGAIN;
        direction->size = size;
        direction->sent = 0;
        if (size == 0) {
            shutdown(direction->to, SHUT_WR);
            direction->ended = true;
            return true;
        }
    }
    ssize_t size = send(direction->to, direction->buffer + direction->sent,
                        direction->size - direction->sent, MSG_DONTWAIT | MSG_NOSIGNAL);
    direction->sent += MAX(size, 0);
    /* A peer that takes no more may still have an answer on its way. */
    direction->ended = size < 0 && errno != EAGAIN && errno != ENOMEM;
    return true;
}

/* `client` is -1, or the socket whose end is also the relay's. */
static void relay(int first, int second, int client)
{
    struct direction directions[] = {{.from = first, .to = second}, {.from = second, .to = first}};
    int64_t deadline = -1;
    while (!directions[0].ended || !directions[1].ended) {
        struct pollfd watched[] = {next_wait(&directions[0]),
                                   next_wait(&directions[1]),
                                   {.fd = deadline < 0 ? client : -1, .events = POLLRDHUP}};
        int64_t wait = deadline < 0 ? -1 : MAX(deadline - clock_milliseconds(), 0);
        if (wait == 0 || TEMP_FAILURE_RETRY(poll(watched, ARRAY_LENGTH(watched), (int)wait)) < 0)
            return;
        if (watched[2].revents)
            deadline = clock_milliseconds() + PARTING_MILLISECONDS;
        for (size_t index = 0; index < ARRAY_LENGTH(directions); index++) {
            if (watched[index].revents && !advance(&directions[index]))
                return;
        }
    }
}

void relay_run(int first, int second)
{
    relay(first, second, -1);
}

void relay_run_for(int client, int server)
{
    relay(client, server, client);
}
