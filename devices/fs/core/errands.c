#include "devices/fs/core/errands.h"

#include "devices/fs/core/errand_state.h"
#include "devices/fs/core/leases.h"
#include "devices/fs/core/walks.h"

static void release_requests(struct fs_errand_state *state)
{
    state->ended++;
    state->put_off = 0;
}

bool fs_server_take_errand(struct fs_server *server, struct fs_errand *errand)
{
    struct fs_errand_state *state = &server->errands;
    fs_walks_take(server, &errand->directories);
    errand->recalled_count = fs_leases_take_recalls(server, errand->recalled);
    state->scheduled = false;
    state->under_way = errand->directories.count > 0 || errand->recalled_count > 0 ||
                       fs_leases_await_trial(server);
    /* The guest may have forgotten, of its own accord, the files that they were waiting for. */
    if (!state->under_way)
        release_requests(state);
    return state->under_way;
}

void fs_server_end_errand(struct fs_server *server, bool done)
{
    struct fs_errand_state *state = &server->errands;
    bool was_trusted = fs_errands_are_trusted(server);
    state->under_way = false;
    release_requests(state);
    state->proven |= done;
    state->failures = done ? 0 : state->failures + was_trusted;
    if (state->proven && was_trusted && !fs_errands_are_trusted(server))
        server->listener.note(server->listener.context,
                              "the guest does not drop what it has cached, so it may see your "
                              "edits late; it may be short of memory or processes");
    fs_leases_end_recalls(server, done);
    fs_walks_continue(server);
}

uint64_t fs_server_errands_ended(const struct fs_server *server)
{
    return server->errands.ended;
}
