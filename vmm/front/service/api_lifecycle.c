/* Connecting, pausing, resuming, killing, and the length of a lease. */
#include "vmm/front/service/api.h"

#include "vmm/front/service/fields.h"

static bool connect_or_resume(struct call *call, bool must_be_paused, struct error *error)
{
    const struct terms *terms = &call->tenant.terms;
    int64_t milliseconds = terms->lease_default;
    bool was_paused, keeps_memory = true;
    return field_duration(call->body, "timeout", terms->lease_maximum, &milliseconds, error) &&
           field_flag(call->body, "memory", &keeps_memory, error) &&
           lease_connect(call->lease, milliseconds, must_be_paused, !keeps_memory, &was_paused,
                         error) &&
           api_reply(call, was_paused ? 201 : 200, api_describe_connection(call, call->lease));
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
    return field_refuse_dropping_memory(call->body, "memory", error) &&
           tenant_pause(&call->tenant, call->lease, error) && api_reply_done(call);
}

bool api_kill(struct call *call, struct error *error)
{
    return lease_kill(call->lease, false, error) && api_reply_done(call);
}

bool api_delete_work(struct call *call, struct error *error)
{
    return lease_kill(call->lease, true, error) && api_reply_done(call);
}

bool api_set_timeout(struct call *call, struct error *error)
{
    int64_t milliseconds = -1;
    if (!field_duration(call->body, "timeout", call->tenant.terms.lease_maximum, &milliseconds,
                        error))
        return false;
    return milliseconds < 0 ? refusal(error, EINVAL, "timeout is missing; give it in seconds")
                            : lease_move_deadline(call->lease, milliseconds, true, error) &&
                                  api_reply_done(call);
}

bool api_refresh(struct call *call, struct error *error)
{
    int64_t milliseconds = call->tenant.terms.lease_default;
    return field_duration(call->body, "duration", call->tenant.terms.lease_maximum, &milliseconds,
                          error) &&
           lease_move_deadline(call->lease, milliseconds, false, error) && api_reply_done(call);
}
