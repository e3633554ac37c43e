#include "vmm/host/watch/keeper.h"

#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"

enum {
    REQUEST_MILLISECONDS = 1000
};

struct keeper {
    struct keeper_project project;
    int descriptors[KEEPER_DESCRIPTOR_COUNT];
};

struct parcel {
    struct msghdr message;
    struct iovec payload;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(KEEPER_DESCRIPTOR_COUNT * sizeof(int))];
};

static void parcel_prepare(struct parcel *parcel, const struct keeper_project *project)
{
    *parcel = (struct parcel){.payload = {(void *)project, sizeof *project}};
    parcel->message = (struct msghdr){.msg_iov = &parcel->payload,
                                      .msg_iovlen = 1,
                                      .msg_control = parcel->control,
                                      .msg_controllen = sizeof parcel->control};
}

bool watch_keeper_hand_over(int stream, const struct keeper_project *project,
                            const int descriptors[KEEPER_DESCRIPTOR_COUNT])
{
    const size_t size = KEEPER_DESCRIPTOR_COUNT * sizeof(int);
    struct parcel parcel;
    parcel_prepare(&parcel, project);
    struct cmsghdr *header = CMSG_FIRSTHDR(&parcel.message);
    *header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), descriptors, size);
    return TEMP_FAILURE_RETRY(sendmsg(stream, &parcel.message, MSG_NOSIGNAL)) == sizeof *project;
}

static bool take_over(struct keeper *keeper, int stream)
{
    struct parcel parcel;
    parcel_prepare(&parcel, &keeper->project);
    if (recvmsg(stream, &parcel.message, 0) != sizeof keeper->project)
        return false;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&parcel.message);
    if (!header || header->cmsg_len != CMSG_LEN(sizeof keeper->descriptors))
        return false;
    memcpy(keeper->descriptors, CMSG_DATA(header), sizeof keeper->descriptors);
    return true;
}

/* The kernel takes milliseconds to drop the watches, for which nobody should have to wait. */
static _Noreturn void leave(const struct keeper *keeper, int client)
{
    close(keeper->descriptors[KEEPER_ALLOWANCE]);
    shutdown(keeper->descriptors[KEEPER_LISTENER], SHUT_RDWR);
    close_fd(&client);
    _exit(0);
}

static void *await_monitor_exit(void *context)
{
    const struct keeper *keeper = context;
    TEMP_FAILURE_RETRY(flock(keeper->descriptors[KEEPER_MONITOR], LOCK_SH));
    flock(keeper->descriptors[KEEPER_MONITOR], LOCK_UN);
    _exit(0);
}

/* Without `waits` it only looks. No event is ever read, so an overflow is one more change. */
static bool stays_quiet(const struct keeper *keeper, bool waits)
{
    struct pollfd sources[] = {
        {.fd = keeper->descriptors[KEEPER_EVENTS], .events = POLLIN},
        {.fd = keeper->descriptors[KEEPER_MOUNTS], .events = POLLPRI},
        {.fd = keeper->descriptors[KEEPER_LISTENER], .events = POLLIN},
    };
    return TEMP_FAILURE_RETRY(poll(sources, ARRAY_LENGTH(sources), waits ? -1 : 0)) >= 0 &&
           !sources[0].revents && !sources[1].revents;
}

static void serve(const struct keeper *keeper)
{
    scoped_fd int client = accept(keeper->descriptors[KEEPER_LISTENER], NULL, NULL);
    uint8_t request;
    if (client < 0)
        leave(keeper, -1);
    if (!io_wait(client, POLLIN, REQUEST_MILLISECONDS) || read(client, &request, 1) != 1)
        return;
    /* Only a look after the question covers all that happened before it. */
    if (request != KEEPER_ASK || !stays_quiet(keeper, false))
        leave(keeper, client);
    send(client, &keeper->project, sizeof keeper->project, MSG_NOSIGNAL);
}

int watch_keeper_run(int stream)
{
    struct keeper keeper = {0};
    pthread_t thread;
    if (!take_over(&keeper, stream)) {
        fputs(KEEPER_PROGRAM ": cordon starts this program by itself\n", stderr);
        return 2;
    }
    if (pthread_create(&thread, NULL, await_monitor_exit, &keeper) != 0)
        return 1;
    while (stays_quiet(&keeper, true))
        serve(&keeper);
    leave(&keeper, -1);
}
