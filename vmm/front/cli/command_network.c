/* The commands that change what a sandbox may reach. */

#include "vmm/front/cli/commands.h"
#include "vmm/host/launch/amendments.h"

int command_allow(struct invocation *invocation, struct error *error)
{
    char *const *operands = invocation->operands.items;
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    bool done = sandbox_open(&sandbox, &invocation->runtime, operands[0], SANDBOX_CHANGE, error) &&
                amendments_allow(&sandbox, operands[1], invocation->expiry_milliseconds, error);
    return done ? 0 : -1;
}

int command_revoke(struct invocation *invocation, struct error *error)
{
    char *const *operands = invocation->operands.items;
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    bool done = sandbox_open(&sandbox, &invocation->runtime, operands[0], SANDBOX_CHANGE, error) &&
                amendments_revoke(&sandbox, operands[1], error);
    return done ? 0 : -1;
}
