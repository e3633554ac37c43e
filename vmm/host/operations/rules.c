/* The operations of interface/rules.h that go by name. */

#include "vmm/host/grants/policy.h"
#include "vmm/host/grants/policy_report.h"
#include "vmm/host/launch/amendments.h"

json_t *cordon_report_policy(struct runtime *runtime, const char *name, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    return sandbox_open(&sandbox, runtime, name, SANDBOX_USE, error)
               ? policy_report_sandbox(&sandbox, error)
               : NULL;
}

json_t *cordon_trust(struct runtime *runtime, const char *directory, struct error *error)
{
    scoped_policy struct policy granted = {0};
    return policy_trust(runtime, directory, &granted, error) ? policy_report_rules(&granted, true)
                                                             : NULL;
}

bool cordon_allow(struct runtime *runtime, const char *name, const char *host,
                  uint64_t milliseconds, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    return sandbox_open(&sandbox, runtime, name, SANDBOX_CHANGE, error) &&
           amendments_allow(&sandbox, host, milliseconds, error);
}

bool cordon_revoke(struct runtime *runtime, const char *name, const char *host, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    return sandbox_open(&sandbox, runtime, name, SANDBOX_CHANGE, error) &&
           amendments_revoke(&sandbox, host, error);
}
