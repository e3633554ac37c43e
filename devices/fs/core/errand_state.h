/* How the rest of the server asks for errands (errands.h), and waits for them. */
#pragma once

#include "devices/fs/core/session.h"

enum {
    /* Instead of an errno: the request has changed nothing, and is to be offered again. */
    FS_PUT_OFF = -4096,
    /* The rest of the guest's queue stays free for the requests that the errand itself makes. */
    FS_PUT_OFF_LIMIT = 384,
    FS_ERRAND_FAILURE_LIMIT = 3,
};

/* Not once several in a row have failed, as all do with the guest-init of release 0.1.0. */
static inline bool fs_errands_are_trusted(const struct fs_server *server)
{
    return server->listener.errand && server->errands.failures < FS_ERRAND_FAILURE_LIMIT;
}

/* While one is under way this does nothing, so ask again when it ends. */
static inline void fs_errands_schedule(struct fs_server *server, uint32_t milliseconds)
{
    struct fs_errand_state *state = &server->errands;
    if (!server->listener.errand || state->under_way ||
        (state->scheduled && state->delay <= milliseconds))
        return;
    state->scheduled = true;
    state->delay = milliseconds;
    server->listener.errand(server->listener.context, milliseconds);
}

/* Asks for an errand. Returns FS_PUT_OFF, or 0 if the request in hand must do without. */
static inline int fs_errands_await(struct fs_server *server)
{
    struct fs_errand_state *state = &server->errands;
    fs_errands_schedule(server, 0);
    if (!state->may_put_off || !fs_errands_are_trusted(server) ||
        state->put_off == FS_PUT_OFF_LIMIT)
        return 0;
    state->put_off++;
    return FS_PUT_OFF;
}
