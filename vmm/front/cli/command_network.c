/* The commands that change what a sandbox may reach. */

#include "vmm/front/cli/commands.h"
#include "vmm/host/grants/network.h"

int command_allow(struct invocation *invocation, struct error *error)
{
    char *const *operands = invocation->operands.items;
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    bool done = sandbox_open(&sandbox, &invocation->runtime, operands[0], SANDBOX_CHANGE, error) &&
                network_allow(&sandbox, operands[1], invocation->expiry_milliseconds, error);
    return done ? 0 : -1;
}

int command_revoke(struct invocation *invocation, struct error *error)
{
    char *const *operands = invocation->operands.items;
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    bool done = sandbox_open(&sandbox, &invocation->runtime, operands[0], SANDBOX_CHANGE, error) &&
                network_revoke(&sandbox, operands[1], error);
    return done ? 0 : -1;
}
