/*
 * PID 1's event loop, and the state that its parts share.
 *
 * Callbacks only move bytes and record what happened. After each batch of events, every command
 * and connection is advanced, and only then is anything freed. So no callback can pull an object
 * from under another, and what a batch produces leaves in one write.
 */
#pragma once

#include "guest-init/branch/flusher.h"
#include "guest-init/commands/command.h"
#include "guest-init/machine/host_path.h"
#include "guest-init/network/outgoing.h"
#include "guest-init/system/identity.h"

struct server {
    struct loop loop;
    struct loop_watch listener;
    struct loop_watch children;
    struct identity identity;
    struct mounts mounts;
    struct host_path host_path;
    struct flusher flusher;
    struct news news;
    struct outgoing outgoing;
    LIST_HEAD(, connection) connections;
    struct commands commands;
};

bool server_open(struct server *server, int listener, int hidden, struct error *error);
_Noreturn void server_serve(struct server *server);
