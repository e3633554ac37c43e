/* cordon-mcp: sandbox tools for an agent. Only `cordon` runs it. */
#include "vmm/front/arguments/parts.h"
#include "vmm/front/mcp/server.h"

enum {
    DEFAULT_SANDBOXES = 8
};

static int command_mcp(struct invocation *invocation, struct error *error)
{
    uint32_t most_sandboxes = invocation->most_sandboxes ?: DEFAULT_SANDBOXES;
    if (most_sandboxes > SESSION_SANDBOX_LIMIT) {
        error_set(error, "--max-sandboxes can be at most %d; for more, see `cordon serve`",
                  SESSION_SANDBOX_LIMIT);
        return -1;
    }

    /* The image is the user's choice, never the agent's. */
    struct runtime *runtime = &invocation->runtime;
    invocation->request.pull_image = true;
    scoped(session_cleanup) struct session *session =
        session_create(runtime, &invocation->request, most_sandboxes, error);
    if (!session)
        return -1;
    /* Here, or every worker would do it afresh. */
    runtime_announce(runtime, runtime->accelerator);
    return server_run(runtime, session, error) ? 0 : -1;
}

// clang-format off
static const struct command commands[] = {
    {"mcp", "", "Serve sandbox tools to an agent, by MCP on stdio",
     OPTIONS_MACHINE | OPTIONS_SHARES | OPTIONS_RULES | OPTIONS_IDENTITY | OPTIONS_ENVIRONMENT |
     OPTIONS_USER | OPTIONS_CLONING | OPTIONS_KEEPING | OPTIONS_SETUP | OPTIONS_SESSION,
     0, 0, false, .run = command_mcp},
};
// clang-format on

int main(int count, char **arguments)
{
    return parts_main(commands, ARRAY_LENGTH(commands), count, arguments);
}
