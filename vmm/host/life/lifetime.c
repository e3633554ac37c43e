/* Giving a sandbox a new time to live. Its monitor keeps the time (vmm/shared/control/control.h).
 */
#include "vmm/host/life/lifetime.h"

#include "vmm/host/grants/policy.h"
#include "vmm/host/sandbox/audit.h"
#include "vmm/host/sandbox/instance.h"
#include "vmm/host/sandbox/record.h"
#include "vmm/host/saves/saving.h"

static bool tell_monitor(struct sandbox *sandbox, struct error *error)
{
    scoped_writer struct wire_writer payload = {0};
    wire_put_u64(&payload, sandbox->deadline);
    scoped_fd int control = instance_connect_control(sandbox, error);
    return control >= 0 && control_call(control, CONTROL_SET_DEADLINE, &payload, NULL, error);
}

/* The rest of today's policy is for the next start, and must not be recorded as in force. */
static void take_lifetime(struct sandbox *sandbox, struct sandbox *model)
{
    policy_replace(&sandbox->specification.asked, &model->specification.asked);
    policy_override(&sandbox->specification.effective,
                    policy_find(&model->specification.effective, POLICY_LIFETIME));
    sandbox->renewed = model->renewed;
    sandbox->deadline = model->deadline;
}

bool sandbox_set_lifetime(struct sandbox *sandbox, uint64_t milliseconds, struct error *error)
{
    scoped_sandbox struct sandbox model = SANDBOX_CLOSED;
    record_copy(&model, sandbox);
    instance_await_expiry(sandbox);
    if (!sandbox_require_machine(sandbox, error) ||
        !policy_for_lifetime(&model, milliseconds, error))
        return false;
    take_lifetime(sandbox, &model);
    if (!record_write(sandbox, DURABILITY_POWER, error))
        return false;
    audit_record(sandbox, "lifetime", json_pack("{sI}", "expires", (json_int_t)sandbox->deadline));
    /* A monitor that is too old for this, or is already stopping, makes way for another. */
    return sandbox_state(sandbox) != SANDBOX_RUNNING || tell_monitor(sandbox, error) ||
           (sandbox_pause(sandbox, error) && sandbox_resume(sandbox, RESUMING_ONWARD, error));
}
