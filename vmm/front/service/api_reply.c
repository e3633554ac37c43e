/* The replies that every route gives. */

#include "vmm/front/service/api.h"

unsigned api_status_of(const struct error *error)
{
    static const struct {
        int code;
        unsigned status;
    } statuses[] = {
        {EINVAL, 400}, {ECANCELED, 400}, {EACCES, 403},  {ENOENT, 404}, {EAGAIN, 409},
        {EEXIST, 409}, {EBUSY, 429},     {EMFILE, 429},  {ENOSYS, 501}, {ESHUTDOWN, 503},
        {EDQUOT, 507}, {ENOSPC, 507},    {EREMOTE, 503},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(statuses); index++) {
        if (statuses[index].code == error->code)
            return statuses[index].status;
    }
    return 500;
}

bool api_reply_done(struct call *call)
{
    http_reply(call->request, 204, NULL, NULL, 0);
    return true;
}

bool api_reply(struct call *call, unsigned status, json_t *value)
{
    if (value)
        http_reply_json(call->request, status, value);
    return value != NULL;
}
