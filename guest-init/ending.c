#include "guest-init/ending.h"

#include <sys/wait.h>

#include "guest-init/branch/branch.h"
#include "vmm/base/clock.h"

void ending_encode(const struct ending *ending, const struct server *server,
                   struct wire_writer *payload)
{
    int status = ending->wait_status;
    bool starved = cgroups_ran_out_of_memory(&server->cgroups, ending->cgroup);
    const struct mount_entry *branch = mounts_branch(&server->mounts);
    bool changed = branch && branch_has_changes(server->mounts.hidden, branch->branch_number);
    wire_put_u8(payload, WIFEXITED(status) ? WEXITSTATUS(status) : 0);
    wire_put_u8(payload, WIFSIGNALED(status) ? WTERMSIG(status) : 0);
    wire_put_u8(payload, (ending->timed_out ? INIT_RESULT_TIMED_OUT : 0) |
                             (starved ? INIT_RESULT_OUT_OF_MEMORY : 0) |
                             (changed ? INIT_RESULT_CHANGED_BRANCH : 0));
    wire_put_u32(payload, ending->process);
    wire_put_u64(payload, clock_milliseconds() - ending->started_at);
    wire_put_text(payload, ending->complaint);
    names_put_refused(&server->outgoing.names, ending->names_refused_before, payload);
}
