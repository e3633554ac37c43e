#include "devices/fs/core/errands.h"

#include "devices/fs/core/errand_state.h"
#include "devices/fs/core/leases.h"
#include "devices/fs/core/walks.h"

bool fs_server_take_errand(struct fs_server *server, struct fs_errand *errand)
{
    struct fs_errand_state *state = &server->errands;
    fs_walks_take(server, &errand->directories);
    errand->recalled_count = fs_leases_take_recalls(server, errand->recalled);
    state->scheduled = false;
    state->under_way = errand->directories.count > 0 || errand->recalled_count > 0 ||
                       fs_leases_await_trial(server);
    return state->under_way;
}

void fs_server_end_errand(struct fs_server *server, bool done)
{
    struct fs_errand_state *state = &server->errands;
    bool was_trusted = fs_errands_are_trusted(server);
    state->under_way = false;
    state->ended++;
    state->put_off = 0;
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
