/* Connecting, pausing, resuming, killing, and the length of a lease. */
#include "vmm/front/service/api.h"

#include <sys/param.h>

#include "vmm/front/service/core/holdings.h"
#include "vmm/front/service/core/log.h"
#include "vmm/front/service/fields.h"

/* To a client, one that is dozing is running, and one that has stopped is paused. */
static bool seems_paused(struct lease *lease, const struct sandbox *sandbox)
{
    return lease_standing(lease).phase == LEASE_PAUSED || sandbox_state(sandbox) == SANDBOX_STOPPED;
}

static bool connect_or_resume(struct call *call, bool must_be_paused, struct error *error)
{
    struct lease *lease = call->lease;
    int64_t milliseconds = call->terms.lease_default;
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    lease_touch(lease);
    if (!field_duration(call->body, "timeout", call->terms.lease_maximum, &milliseconds, error) ||
        !field_refuse_dropping_memory(call->body, "memory", error) ||
        !tenure_open(lease, &sandbox, SANDBOX_CHANGE, error))
        return false;
    bool paused = seems_paused(lease, &sandbox);
    if (must_be_paused && !paused)
        return refusal(error, EAGAIN, "the sandbox %s is already running", lease->name);
    /* Connecting never shortens a lease. */
    int64_t deadline = MAX(log_now() + milliseconds, paused ? 0 : lease_standing(lease).deadline);
    return tenure_resume(lease, &sandbox, deadline, error) &&
           api_reply(call, paused ? 201 : 200, api_describe_connection(call, lease));
}

bool api_connect(struct call *call, struct error *error)
{
    return connect_or_resume(call, false, error);
}

bool api_resume(struct call *call, struct error *error)
{
    return connect_or_resume(call, true, error);
}

bool api_pause(struct call *call, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!field_refuse_dropping_memory(call->body, "memory", error) ||
        !tenure_open(call->lease, &sandbox, SANDBOX_CHANGE, error))
        return false;
    if (lease_standing(call->lease).phase == LEASE_PAUSED)
        return refusal(error, EAGAIN, "the sandbox %s is already paused", call->lease->name);
    return holdings_check(call->service, call->key, call->terms.most_bytes, error) &&
           tenure_pause(call->lease, &sandbox, LEASE_PAUSED, error) && api_reply_done(call);
}

bool api_kill(struct call *call, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    return tenure_open(call->lease, &sandbox, SANDBOX_CHANGE, error) &&
           tenure_kill(call->lease, &sandbox, error) && api_reply_done(call);
}

bool api_delete_work(struct call *call, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    return tenure_open_work(call->lease, &sandbox, SANDBOX_CHANGE, error) &&
           tenure_kill(call->lease, &sandbox, error) && api_reply_done(call);
}

static bool move_deadline(struct call *call, int64_t milliseconds, bool may_shorten,
                          struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!tenure_open(call->lease, &sandbox, SANDBOX_USE, error))
        return false;
    struct standing standing = lease_standing(call->lease);
    if (standing.phase == LEASE_PAUSED)
        return refusal(error, EAGAIN,
                       "the sandbox %s is paused, and so does not expire; connect to it first",
                       call->lease->name);
    int64_t deadline = MAX(log_now() + milliseconds, may_shorten ? 0 : standing.deadline);
    return lease_update(call->lease, standing.phase, deadline, error) && api_reply_done(call);
}

bool api_set_timeout(struct call *call, struct error *error)
{
    int64_t milliseconds = -1;
    if (!field_duration(call->body, "timeout", call->terms.lease_maximum, &milliseconds, error))
        return false;
    return milliseconds < 0 ? refusal(error, EINVAL, "timeout is missing; give it in seconds")
                            : move_deadline(call, milliseconds, true, error);
}

bool api_refresh(struct call *call, struct error *error)
{
    int64_t milliseconds = call->terms.lease_default;
    return field_duration(call->body, "duration", call->terms.lease_maximum, &milliseconds,
                          error) &&
           move_deadline(call, milliseconds, false, error);
}
