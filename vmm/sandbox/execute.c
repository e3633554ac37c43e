#include "vmm/sandbox/sandbox.h"

#include <errno.h>
#include <unistd.h>

#include "vmm/sandbox/audit.h"
#include "vmm/sandbox/branch.h"
#include "vmm/sandbox/document.h"
#include "vmm/sandbox/instance.h"
#include "vmm/sandbox/network.h"
#include "vmm/sandbox/secrets.h"

int sandbox_connect(struct sandbox *sandbox, struct error *error)
{
    if (sandbox->guest_stream >= 0)
        return take_fd(&sandbox->guest_stream);
    enum sandbox_state state = sandbox_state(sandbox);
    int stream = state == SANDBOX_RUNNING ? instance_connect_guest(sandbox, error) : -1;
    if (state == SANDBOX_PAUSED) {
        error_set(error, "%s is paused; run `cordon resume %s` first", sandbox->name,
                  sandbox->name);
        error->code = EAGAIN;
    } else if (stream < 0) {
        error->code = ECONNREFUSED;
        instance_explain(sandbox, error);
    }
    return stream;
}

static int reconnect(void *context, struct error *error)
{
    enum {
        POLL_MICROSECONDS = 100000
    };
    struct sandbox *sandbox = context;
    for (bool first = true; sandbox_relock(sandbox, SANDBOX_USE, error); first = false) {
        int stream = sandbox_connect(sandbox, error);
        sandbox_unlock(sandbox);
        if (stream >= 0 || error->code != EAGAIN)
            return stream;
        if (first)
            runtime_notify(sandbox->runtime, "%s is paused; waiting for it to be resumed",
                           sandbox->name);
        usleep(POLL_MICROSECONDS);
    }
    return -1;
}

bool sandbox_execute(struct sandbox *sandbox, const struct guest_command *command,
                     const struct guest_streams *streams, struct guest_result *result,
                     struct error *error)
{
    scoped_text_list struct text_list environment = {0};
    secrets_list_environment(&sandbox->specification.network, &environment);
    text_list_extend(&environment, &sandbox->specification.environment);
    text_list_extend(&environment, &command->environment);
    scoped_free char *user = text_copy(command->user ?: sandbox->specification.user);
    struct guest_command complete = *command;
    complete.environment = environment;
    complete.user = user;
    struct guest_streams followed = *streams;
    followed.reconnect = reconnect;
    followed.context = sandbox;

    /* A guest that this process has just configured has seen the base as it is. */
    if (sandbox->guest_stream < 0 && sandbox_state(sandbox) == SANDBOX_RUNNING &&
        !branch_follow_base(sandbox, error))
        return false;
    scoped_fd int stream = sandbox_connect(sandbox, error);
    sandbox_unlock(sandbox);
    if (stream < 0)
        return false;
    scoped_free char *run = store_invent_identifier();
    audit_record(sandbox, "command",
                 json_pack("{ss so so so sb}", "command", run, "arguments",
                           document_text_list(&command->arguments), "user", document_text(user),
                           "directory", document_text(command->directory), "detached",
                           command->detach));
    bool ran = guest_run(stream, &complete, &followed, result, error);
    if (ran)
        network_note_lookups(sandbox, result);
    if (!ran)
        audit_record(sandbox, "exit",
                     json_pack("{ss so}", "command", run, "error", document_text(error->message)));
    else if (!command->detach || result->status != 0)
        audit_record(sandbox, "exit",
                     json_pack("{ss si sb sb sI}", "command", run, "status", result->status,
                               "timed_out", result->timed_out, "out_of_memory",
                               result->out_of_memory, "duration_ms",
                               (json_int_t)result->duration_milliseconds));
    return ran;
}
