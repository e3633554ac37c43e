#include "vmm/front/service/envd/faults.h"

struct fault fault_of(const struct error *error)
{
    switch (error->code) {
    case EINVAL:
    case EISDIR:
    case ENOTDIR:
    case ENOTEMPTY:
    case ENAMETOOLONG:
    case ELOOP:
    case EXDEV:
        return (struct fault){"invalid_argument", 400, 400};
    case EUSERS:
    case EKEYREJECTED:
        return (struct fault){"unauthenticated", 401, 401};
    case EACCES:
    case EPERM:
    case EROFS:
        return (struct fault){"permission_denied", 403, 403};
    case ENOENT:
    case ESRCH:
        return (struct fault){"not_found", 404, 404};
    case EEXIST:
        return (struct fault){"already_exists", 409, 409};
    case EMSGSIZE:
        return (struct fault){"resource_exhausted", 413, 413};
    case EMFILE:
    case EBUSY:
        return (struct fault){"resource_exhausted", 429, 429};
    case ENOSPC:
    case EDQUOT:
        return (struct fault){"resource_exhausted", 429, 507};
    case EOPNOTSUPP:
        return (struct fault){"unimplemented", 501, 501};
    /* To E2B's clients, 502 means that the sandbox is not running. */
    case EAGAIN:
    case ECONNREFUSED:
    case EPIPE:
        return (struct fault){"unavailable", 502, 502};
    case ETIMEDOUT:
        return (struct fault){"deadline_exceeded", 504, 504};
    default:
        return (struct fault){"internal", 500, 500};
    }
}

void fault_reply(struct http_request *request, const struct error *error)
{
    if (error->code == EBUSY)
        http_add_header(request, "Retry-After", "1");
    http_reply_error(request, fault_of(error).plain_status, "%s", error->message);
}

struct sandbox *fault_open_sandbox(struct lease *lease, struct error *error)
{
    struct sandbox *sandbox = lease_open_running(lease, error);
    if (!sandbox && error->code != EBUSY)
        error->code = ECONNREFUSED;
    return sandbox;
}
