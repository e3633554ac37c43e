/* cordon-mcp: sandbox tools for an agent. Only `cordon` runs it. */
#include "vmm/front/arguments/parts.h"
#include "vmm/front/mcp/server.h"
#include "vmm/host/review/files/library.h"

static int command_mcp(struct invocation *invocation, struct error *error)
{
    scoped(session_close) struct session session = {
        .runtime = &invocation->runtime,
        .request = invocation->request,
        .most_sandboxes = invocation->most_sandboxes ?: SESSION_DEFAULT_SANDBOXES,
        .lock = -1,
    };
    if (session.most_sandboxes > SESSION_SANDBOX_LIMIT) {
        error_set(error, "--max-sandboxes can be at most %d; for more, see `cordon serve`",
                  SESSION_SANDBOX_LIMIT);
        return -1;
    }
    /* The image is the user's choice, never the agent's. */
    session.request.pull_image = true;
    session.request.drops_changes = invocation->drop_changes;
    if (!session_open(&session, error))
        return -1;
    /* Here, or every worker would do it afresh. */
    runtime_announce(session.runtime, session.runtime->accelerator);
    return server_run(&session, error) ? 0 : -1;
}

// clang-format off
static const struct command commands[] = {
    {"mcp", "", "Serve sandbox tools to an agent, by MCP on stdio",
     OPTIONS_MACHINE | OPTIONS_SHARES | OPTIONS_RULES | OPTIONS_IDENTITY | OPTIONS_ENVIRONMENT |
     OPTIONS_USER | OPTIONS_CLONING | OPTIONS_KEEPING | OPTIONS_SETUP | OPTIONS_SESSION,
     0, 0, false, command_mcp, NULL},
};
// clang-format on

int main(int count, char **arguments)
{
    library_start();
    return parts_main(commands, ARRAY_LENGTH(commands), count, arguments);
}
