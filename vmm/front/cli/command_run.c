/* `run` and `exec`. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/document.h"
#include "vmm/base/io.h"
#include "vmm/front/arguments/output.h"
#include "vmm/front/cli/commands.h"
#include "vmm/host/branch/branch.h"
#include "vmm/host/commands/execute.h"
#include "vmm/host/grants/incidents.h"
#include "vmm/host/life/collection.h"
#include "vmm/host/life/kept.h"
#include "vmm/host/store/images.h"

/* Opened first, so that a bad path is found before the command has had its effects. */
static bool open_result(const struct invocation *invocation, int *fd, struct error *error)
{
    const char *path = invocation->result_path;
    if (path)
        *fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    return !path || *fd >= 0 || failure_errno(error, "--result: cannot create %s", path);
}

/* `result` is NULL if Cordon failed, for the reason in `error`. */
static int finish(int result_fd, const char *sandbox, const struct guest_result *result,
                  const struct incidents *incidents, struct error *error)
{
    if (result_fd < 0)
        return result ? result->status : -1;
    const struct guest_result shown =
        result ? *result : (struct guest_result){.status = EXIT_CORDON_FAILED};
    scoped_json json_t *object = json_pack(
        "{ss? si so sb sb so sI so}", "sandbox", sandbox, "status", shown.status, "signal",
        shown.signal ? json_integer(shown.signal) : json_null(), "timed_out", shown.timed_out,
        "out_of_memory", shown.out_of_memory, "denials", incidents_describe_denials(incidents),
        "duration_ms", (json_int_t)shown.duration_milliseconds, "error",
        document_text(!result              ? error->message
                      : shown.complaint[0] ? shown.complaint
                                           : NULL));
    scoped_free char *text = json_dumps(object, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    scoped_free char *line = text_format("%s\n", text);
    struct error unwritten;
    if (!io_write(result_fd, line, strlen(line), result ? error : &unwritten))
        return -1;
    return result ? result->status : -1;
}

static void explain(const struct sandbox *sandbox, const struct guest_result *result)
{
    if (result->complaint[0])
        output_notice(result->complaint);
    if (result->timed_out)
        output_notice("the command ran out of time and was killed; see --timeout");
    if (result->out_of_memory) {
        scoped_free char *tail = sandbox_log_tail(sandbox);
        runtime_notify(sandbox->runtime,
                       "the guest ran out of memory and killed a process; give it more with "
                       "--memory%s%s",
                       tail[0] ? "; its log ends:" : "", tail);
    }
}

static bool execute(struct invocation *invocation, struct sandbox *sandbox,
                    struct guest_result *result, struct incidents *incidents, struct error *error)
{
    struct guest_command command = invocation->command;
    command.environment = invocation->request.specification.environment;
    command.user = invocation->request.specification.user;
    bool has_input = !invocation->no_input && !command.detach;
    command.terminal = invocation->terminal || (!invocation->no_terminal && has_input &&
                                                isatty(STDIN_FILENO) && isatty(STDOUT_FILENO));
    const struct guest_streams streams = {
        .input = has_input ? STDIN_FILENO : -1,
        .output = STDOUT_FILENO,
        .errors = STDERR_FILENO,
        .forward_signals = true,
    };
    incidents_begin(incidents, sandbox);
    bool ran = sandbox_execute(sandbox, &command, &streams, result, error);
    incidents_collect(incidents, sandbox);
    incidents_report(incidents, sandbox->runtime);
    if (ran)
        explain(sandbox, result);
    return ran;
}

int command_exec(struct invocation *invocation, struct error *error)
{
    const char *name = invocation->operands.items[0];
    const char *moved_to = invocation->request.specification.workspace;
    scoped_fd int result_fd = -1;
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    struct guest_result result;
    scoped_incidents struct incidents incidents = {0};
    bool ran = open_result(invocation, &result_fd, error) &&
               sandbox_open(&sandbox, &invocation->runtime, name,
                            moved_to ? SANDBOX_CHANGE : SANDBOX_USE, error) &&
               (!moved_to || branch_relocate(&sandbox, moved_to, error)) &&
               execute(invocation, &sandbox, &result, &incidents, error);
    return finish(result_fd, sandbox.name, ran ? &result : NULL, &incidents, error);
}

/* `result` is NULL if the command was cut short, in which case only the disk can tell. */
static bool keep_changes(const struct invocation *invocation, struct sandbox *sandbox,
                         const struct guest_result *result)
{
    bool kept = false;
    struct error error;
    if (invocation->drop_changes || (result && !result->changed_branch))
        return false;
    if (!branch_keep_if_changed(sandbox, &kept, &error)) {
        /* The janitor tries again, and until it or `gc` succeeds the sandbox stays. */
        runtime_notify(sandbox->runtime,
                       "its changes are in %s, which could not be put in order: %s", sandbox->name,
                       error.message);
        return true;
    }
    if (kept)
        runtime_notify(sandbox->runtime,
                       "changes to the workspace are kept as %s:\n"
                       "  cordon diff %s\n  cordon apply %s",
                       sandbox->name, sandbox->name, sandbox->name);
    return kept;
}

static bool complete_command(struct invocation *invocation, const struct sandbox *sandbox,
                             struct error *error)
{
    return images_complete_command(&sandbox->entry, invocation->entrypoint,
                                   &invocation->command.arguments, error);
}

int command_run(struct invocation *invocation, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    struct sandbox_request request = invocation->request;
    request.transient = !invocation->command.detach;
    request.drops_changes = invocation->drop_changes;
    request.for_one_command = true;
    request.pull_image = true;

    scoped_fd int result_fd = -1;
    struct guest_result result;
    scoped_incidents struct incidents incidents = {0};
    bool ran = open_result(invocation, &result_fd, error) &&
               collection_create_attended(&sandbox, &invocation->runtime, request, error) &&
               complete_command(invocation, &sandbox, error) &&
               execute(invocation, &sandbox, &result, &incidents, error);
    int status = finish(result_fd, sandbox.name, ran ? &result : NULL, &incidents, error);
    if (!request.transient && status == 0)
        puts(sandbox.name);
    else if (sandbox.name && !keep_changes(invocation, &sandbox, ran ? &result : NULL))
        collection_abandon(&sandbox);
    return status;
}
