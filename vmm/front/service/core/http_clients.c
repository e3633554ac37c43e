#include "vmm/front/service/core/http_clients.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/clock.h"
#include "vmm/base/io.h"
#include "vmm/base/text.h"
#include "vmm/base/threads.h"

enum {
    /* Enough to send a request and hear why it is refused. */
    SURPLUS_MILLISECONDS = 5000,
    /* A reply that is still not sent after this has a client that does not read. */
    REPLY_MILLISECONDS = 1000,
};

struct http_client {
    LIST_ENTRY(http_client) link;
    struct http_clients *clients;
    int socket;
    int tunnel;
    bool parted;
    char *party;
    bool surplus;
    bool cut;
    enum http_turn turn;
    int64_t since;
};

struct http_clients {
    pthread_mutex_t mutex;
    LIST_HEAD(, http_client) all;
    size_t count; /* of those that are neither surplus nor cut */
    size_t limit;
    int64_t idle_milliseconds;
};

struct http_clients *http_clients_create(void)
{
    struct http_clients *clients = allocate(1, sizeof *clients);
    pthread_mutex_init(&clients->mutex, NULL);
    return clients;
}

void http_clients_destroy(struct http_clients *clients)
{
    pthread_mutex_destroy(&clients->mutex);
    free(clients);
}

void http_clients_set_limits(struct http_clients *clients, size_t limit, uint64_t idle_milliseconds)
{
    lock_for_scope(&clients->mutex);
    clients->limit = limit;
    clients->idle_milliseconds = (int64_t)idle_milliseconds;
}

static void give_up_place(struct http_client *client)
{
    if (!client->surplus && !client->cut)
        client->clients->count--;
    client->cut = true;
}

/* Its thread wakes, whatever it waits for, and closes it. */
static void cut(struct http_client *client)
{
    give_up_place(client);
    shutdown(client->socket, SHUT_RDWR);
    if (client->tunnel >= 0)
        shutdown(client->tunnel, SHUT_RDWR);
}

static bool may_be_displaced(const struct http_client *client, int64_t now)
{
    return !client->cut && !client->surplus &&
           (client->turn == HTTP_TURN_STRANGER ||
            (client->turn == HTTP_TURN_REPLY && now - client->since > REPLY_MILLISECONDS));
}

static void displace_a_stranger(struct http_clients *clients, int64_t now)
{
    struct http_client *oldest = NULL;
    for (struct http_client *client = LIST_FIRST(&clients->all); client;
         client = LIST_NEXT(client, link)) {
        if (may_be_displaced(client, now) && (!oldest || client->since <= oldest->since))
            oldest = client;
    }
    if (oldest)
        cut(oldest);
}

struct http_client *http_clients_add(struct http_clients *clients, int socket)
{
    struct http_client *client = allocate(1, sizeof *client);
    *client = (struct http_client){
        .clients = clients, .socket = socket, .tunnel = -1, .since = clock_milliseconds()};
    lock_for_scope(&clients->mutex);
    if (clients->count >= clients->limit)
        displace_a_stranger(clients, client->since);
    client->surplus = clients->count >= clients->limit;
    clients->count += !client->surplus;
    LIST_INSERT_HEAD(&clients->all, client, link);
    return client;
}

void http_clients_remove(struct http_clients *clients, struct http_client *client)
{
    lock_for_scope(&clients->mutex);
    give_up_place(client);
    LIST_REMOVE(client, link);
    free(client->party);
    free(client);
}

/* A round late, so that the client's last bytes get through first. */
static void tend_tunnel(struct http_client *client)
{
    if (client->parted)
        shutdown(client->tunnel, SHUT_RD);
    client->parted = io_wait(client->socket, POLLRDHUP, 0);
}

void http_clients_tend(struct http_clients *clients)
{
    lock_for_scope(&clients->mutex);
    int64_t now = clock_milliseconds();
    for (struct http_client *client = LIST_FIRST(&clients->all); client;
         client = LIST_NEXT(client, link)) {
        int64_t allowed = client->surplus ? SURPLUS_MILLISECONDS : clients->idle_milliseconds;
        if (client->turn != HTTP_TURN_HANDLER && !client->cut && now - client->since > allowed)
            cut(client);
        if (client->tunnel >= 0)
            tend_tunnel(client);
    }
}

void http_clients_cut_all(struct http_clients *clients)
{
    lock_for_scope(&clients->mutex);
    for (struct http_client *client = LIST_FIRST(&clients->all); client;
         client = LIST_NEXT(client, link))
        cut(client);
}

size_t http_clients_count(struct http_clients *clients)
{
    lock_for_scope(&clients->mutex);
    return clients->count;
}

void http_client_set_turn(struct http_client *client, enum http_turn turn)
{
    lock_for_scope(&client->clients->mutex);
    client->turn = turn;
    if (turn == HTTP_TURN_STRANGER || turn == HTTP_TURN_REPLY)
        free_pointer(&client->party);
    client->since = clock_milliseconds();
}

void http_client_set_tunnel(struct http_client *client, int tunnel)
{
    lock_for_scope(&client->clients->mutex);
    client->tunnel = tunnel;
    if (client->cut && tunnel >= 0)
        shutdown(tunnel, SHUT_RDWR);
}

bool http_client_join(struct http_client *client, const char *party, unsigned divisor)
{
    lock_for_scope(&client->clients->mutex);
    free_pointer(&client->party);
    size_t members = 0;
    const struct http_client *other;
    LIST_FOREACH (other, &client->clients->all, link)
        members += text_equal(other->party, party);
    if (members < MAX(client->clients->limit / divisor, 1))
        client->party = text_copy(party);
    return client->party != NULL;
}

bool http_client_is_surplus(const struct http_client *client)
{
    return client->surplus;
}
