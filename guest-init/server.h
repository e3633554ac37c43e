/*
 * PID 1's event loop, and the state that its parts share.
 *
 * Callbacks only move bytes and record what happened. After each batch of events, every command
 * and connection is advanced, and only then is anything freed. So no callback can pull an object
 * from under another, and what a batch produces leaves in one write.
 */
#pragma once

#include <sys/queue.h>

#include "guest-init/branch/flusher.h"
#include "guest-init/commands/log.h"
#include "guest-init/machine/host_path.h"
#include "guest-init/machine/mounts.h"
#include "guest-init/network/outgoing.h"
#include "guest-init/system/cgroups.h"
#include "guest-init/system/identity.h"

struct command;
struct job;

struct connection {
    LIST_ENTRY(connection) siblings;
    struct server *server;
    struct loop_watch watch;
    struct link link;
    enum link_status status;
    bool refused;            /* INIT_FAILED is sent; it only remains for the host to close */
    struct command *command; /* whose conversation it carries, if any */
    struct job *job;         /* that it follows or feeds, if any */
    bool feeding;            /* it waits for that job to take its input */
    LIST_ENTRY(connection) job_siblings;
};

struct server {
    struct loop loop;
    struct loop_watch listener;
    struct loop_watch children;
    struct identity identity;
    struct mounts mounts;
    struct host_path host_path;
    struct cgroups cgroups;
    struct flusher flusher;
    struct log log;
    struct outgoing outgoing;
    LIST_HEAD(, connection) connections;
    LIST_HEAD(, command) commands;
    size_t command_count;
    LIST_HEAD(, job) jobs; /* the newest first */
    /* The latest commands whose callers never came back, so that a late INIT_RUN is not rerun. */
    uint64_t abandoned[INIT_COMMAND_LIMIT];
    size_t abandoned_total;
};

static inline bool replies_done(struct connection *connection)
{
    link_put(&connection->link, INIT_DONE, NULL);
    return true;
}

bool server_open(struct server *server, int listener, int hidden, struct error *error);
_Noreturn void server_serve(struct server *server);
