/* cordon: finds the command, parses its arguments, runs it. */
#include <stdint.h>
#include <string.h>

#include "vmm/base/cleanup.h"
#include "vmm/front/arguments/output.h"
#include "vmm/front/arguments/parts.h"
#include "vmm/front/cli/commands.h"
#include "vmm/front/cli/guidance.h"

enum {
    OPTIONS_NEW = OPTIONS_MACHINE | OPTIONS_SHARES | OPTIONS_RULES | OPTIONS_IDENTITY,
    OPTIONS_PROCESS = OPTIONS_ENVIRONMENT | OPTIONS_USER,
};

static int in_reviewer(int count, char **arguments)
{
    return parts_execute("cordon-review", count, arguments);
}

static int in_image_tool(int count, char **arguments)
{
    return parts_execute("cordon-image", count, arguments);
}

static int in_service(int count, char **arguments)
{
    return parts_execute("cordon-serve", count, arguments);
}

static int in_mcp_server(int count, char **arguments)
{
    return parts_execute("cordon-mcp", count, arguments);
}

static int in_completer(int count, char **arguments)
{
    return parts_execute("cordon-complete", count, arguments);
}

// clang-format off
static const struct command commands[] = {
    {"run", "-- COMMAND...", "Run one command in a fresh sandbox",
     OPTIONS_NEW | OPTIONS_PROCESS | OPTIONS_EXECUTION | OPTIONS_KEEPING | OPTIONS_SETUP |
     OPTIONS_ENTRYPOINT,
     0, 0, true, command_run, NULL},
    {"create", "", "Start long-lived sandboxes, and print their names",
     OPTIONS_NEW | OPTIONS_PROCESS | OPTIONS_COUNT | OPTIONS_FROM | OPTIONS_CLONING | OPTIONS_JSON |
     OPTIONS_SETUP,
     0, 0, false, command_create, NULL},
    {"exec", "SANDBOX -- COMMAND...", "Run a command in a sandbox",
     OPTIONS_PROCESS | OPTIONS_EXECUTION | OPTIONS_MOVED, 1, 1, true, command_exec, NULL},
    {"ls", "", "List sandboxes",
     OPTIONS_FILTER | OPTIONS_JSON, 0, 0, false, command_list, NULL},
    {"logs", "SANDBOX", "Print kernel messages and the output of detached commands",
     OPTIONS_JSON, 1, 1, false, command_logs, NULL},
    {"cp", "[SANDBOX:]SOURCE [SANDBOX:]TARGET", "Copy a file or directory into or out of a sandbox",
     OPTIONS_COPY, 2, 2, false, command_copy, NULL},
    {"forward", "SANDBOX HOSTPORT:PORT", "Reach a port of a sandbox from this machine's loopback",
     0, 2, 2, false, command_forward, NULL},
    {"rm", "SANDBOX...", "Stop and remove sandboxes",
     OPTIONS_REMOVAL, 1, SIZE_MAX, false, command_remove, NULL},
    {"fork", "SANDBOX", "Clone a sandbox, processes and all, and print the clones' names",
     OPTIONS_IDENTITY | OPTIONS_ENVIRONMENT | OPTIONS_COUNT | OPTIONS_CLONING | OPTIONS_JSON |
     OPTIONS_TIGHTENING,
     1, 1, false, command_fork, NULL},
    {.name = "diff", .summary = "Show a branch's changes as a patch, or compare two branches",
     .main = in_reviewer},
    {.name = "apply", .summary = "Merge a branch's changes into the workspace", .main = in_reviewer},
    {.name = "sync", .summary = "Merge the host's changes into a branch", .main = in_reviewer},
    {"discard", "SANDBOX", "Drop a branch's changes",
     OPTIONS_DISCARD, 1, 1, false, command_discard, NULL},
    {.name = "undo", .summary = "Take back the last apply, sync, rollback, discard or rm",
     .main = in_reviewer},
    {"pause", "SANDBOX", "Save a sandbox to disk, and free its memory",
     0, 1, 1, false, command_pause, NULL},
    {"resume", "SANDBOX", "Start a paused or stopped sandbox again",
     OPTIONS_RESUME | OPTIONS_MOVED, 1, 1, false, command_resume, NULL},
    {"rollback", "SANDBOX SNAPSHOT", "Return a sandbox to a snapshot",
     OPTIONS_CLONING, 2, 2, false, command_rollback, NULL},
    {"snapshot create", "SANDBOX [SNAPSHOT]", "Save a sandbox's state, and print the snapshot's name",
     0, 1, 2, false, command_snapshot_create, NULL},
    {"snapshot ls", "", "List snapshots, as a tree",
     OPTIONS_JSON, 0, 0, false, command_snapshot_list, NULL},
    {"snapshot rm", "SNAPSHOT...", "Delete snapshots; whatever came from them keeps working",
     0, 1, SIZE_MAX, false, command_snapshot_remove, NULL},
    {"snapshot export", "SNAPSHOT FILE|-", "Write a snapshot as one compressed file",
     0, 2, 2, false, command_snapshot_export, NULL},
    {"snapshot import", "FILE|- [SNAPSHOT]", "Read an exported snapshot, and print its name",
     0, 1, 2, false, command_snapshot_import, NULL},
    {.name = "snapshot push", .summary = "Send a snapshot to an OCI registry",
     .main = in_image_tool},
    {.name = "snapshot pull", .summary = "Fetch a snapshot from an OCI registry, and print its name",
     .main = in_image_tool},
    {"policy", "[SANDBOX]", "Show what a sandbox, or a new one, may read, write, reach and use",
     OPTIONS_NEW | OPTIONS_PROCESS | OPTIONS_JSON, 0, 1, false, command_policy, NULL},
    {"trust", "[DIRECTORY]", "Let a project's cordon.yaml, as it is now, loosen the policy",
     OPTIONS_TRUST | OPTIONS_JSON, 0, 1, false, command_trust, NULL},
    {"allow", "SANDBOX HOST[:PORT]", "Let a sandbox connect to a host, at once",
     OPTIONS_EXPIRY, 2, 2, false, command_allow, NULL},
    {"revoke", "SANDBOX HOST[:PORT]", "Take a host away from a sandbox, and cut its connections",
     0, 2, 2, false, command_revoke, NULL},
    {"verify", "[SANDBOX]", "Try a sandbox's rules from inside, or those of a new one",
     OPTIONS_NEW | OPTIONS_JSON, 0, 1, false, command_verify, NULL},
    {"audit", "SANDBOX", "Print a sandbox's commands, connections and denials, as JSON Lines",
     OPTIONS_FOLLOW | OPTIONS_JSON, 1, 1, false, command_audit, NULL},
    {.name = "image pull", .summary = "Fetch an OCI image from its registry",
     .main = in_image_tool},
    {.name = "image import", .summary = "Make an image of an OCI layout, an archive or a directory",
     .main = in_image_tool},
    {.name = "image ls", .summary = "List images",
     .main = in_image_tool},
    {.name = "image rm", .summary = "Delete images; whatever runs on them keeps working",
     .main = in_image_tool},
    {.name = "image gc", .summary = "Delete the downloads and old versions that no image needs",
     .main = in_image_tool},
    {.name = "serve", .summary = "Keep pools warm, and serve the E2B protocol",
     .main = in_service},
    {.name = "key add", .summary = "Make an API key for the service, and print it",
     .main = in_service},
    {.name = "key ls", .summary = "List API keys",
     .main = in_service},
    {.name = "key rm", .summary = "Revoke API keys",
     .main = in_service},
    {.name = "pool ls", .summary = "List the service's pools",
     .main = in_service},
    {.name = "pool refresh", .summary = "Warm pools up afresh",
     .main = in_service},
    {.name = "mcp", .summary = "Serve sandbox tools to an agent, by MCP on stdio",
     .main = in_mcp_server},
    {"gc", "", "Delete what has expired and what a crash left, but no unapplied work",
     OPTIONS_COLLECTION | OPTIONS_JSON, 0, 0, false, command_collect, NULL},
    {"doctor", "", "Check this machine, and say how to mend what is missing",
     OPTIONS_JSON, 0, 0, false, command_doctor, NULL},
    {.name = "emulate", .summary = "Run any command on an emulated host that has KVM",
     .main = command_emulate},
    {.name = "complete", .summary = "Print what could come next on a command line, for shells",
     .main = in_completer},
};
// clang-format on

/* `cordon help COMMAND` becomes `cordon COMMAND --help`, in place. Returns the new count. */
static int turn_help_around(int count, char **arguments)
{
    static char option[] = "--help";
    int used = 0;
    if (count < 3 || !guidance_is_asked(arguments[1]) ||
        !invocation_find(commands, ARRAY_LENGTH(commands), arguments + 2, &used))
        return count;
    memmove(arguments + 1, arguments + 2, used * sizeof *arguments);
    arguments[used + 1] = option;
    arguments[used + 2] = NULL;
    return used + 2;
}

static void recover(void)
{
    struct runtime runtime = {.notify = output_notice};
    struct error reported_later;
    if (locations_find(&runtime.locations, &reported_later))
        cordon_recover(&runtime);
    locations_clear(&runtime.locations);
}

int main(int count, char **arguments)
{
    invocation_prepare_process();
    count = turn_help_around(count, arguments);
    int used = 0;
    const struct command *command =
        count > 1 ? invocation_find(commands, ARRAY_LENGTH(commands), arguments + 1, &used) : NULL;
    if (!command)
        return guidance_answer(commands, ARRAY_LENGTH(commands), arguments + (count > 0));
    recover();
    if (command->main)
        return command->main(count - 1, arguments + 1);
    return invocation_run(command, arguments + 1 + used);
}
