/*
 * E2B's network rules. There, everything is open unless denyOut closes it, and allowOut makes
 * exceptions to denyOut. Here "everything" is what the sandbox's policy allows, so a client can
 * only ever take away.
 */
#include "vmm/front/service/api.h"

#include "vmm/front/service/fields.h"
#include "vmm/host/grants/network.h"
#include "vmm/host/launch/amendments.h"
#include "vmm/shared/network/pattern.h"

enum {
    PATTERN_LIMIT = 256
};

static bool read_patterns(json_t *network, const char *name, struct text_list *patterns,
                          struct error *error)
{
    scoped_text_list struct text_list texts = {0};
    if (!field_text_list(network, name, &texts, error))
        return false;
    if (texts.count > PATTERN_LIMIT)
        return refusal(error, EINVAL, "%s may have at most %d entries", name, PATTERN_LIMIT);
    for (size_t index = 0; index < texts.count; index++) {
        /* E2B's way to say "all traffic", which includes what goes by name. */
        const char *text = text_equal(texts.items[index], "0.0.0.0/0") ? "*" : texts.items[index];
        if (!network_patterns_add(patterns, text, error)) {
            error->code = EINVAL;
            return failure_within(error, "%s", name);
        }
    }
    return true;
}

bool api_read_narrowing(struct call *call, json_t *network, struct narrowing *narrowing,
                        struct error *error)
{
    static const char *const unimplemented[] = {"rules",           "egressProxy", "dnsServers",
                                                "maskRequestHost", "httpsPorts",  NULL};
    bool open = true;
    if (!field_refuse_unimplemented(network, unimplemented, error) ||
        !field_flag(call->body, "allow_internet_access", &open, error) ||
        !read_patterns(network, "allowOut", &narrowing->exempt, error) ||
        !read_patterns(network, "denyOut", &narrowing->blocked, error))
        return false;
    if (!open && !text_list_contains(&narrowing->blocked, "*"))
        text_list_add(&narrowing->blocked, "*");
    return true;
}

/* Whether some destination matches both, and is allowed. */
static bool meets(const struct access *access, const struct pattern *wanted, const char *granted)
{
    struct pattern grant;
    struct error ignored;
    if (!pattern_parse(granted, &grant, &ignored))
        return false;
    struct pattern asked = *wanted;
    asked.port = asked.port ?: grant.port;
    grant.port = grant.port ?: asked.port;
    const struct pattern *common = pattern_covers(&grant, &asked)   ? &asked
                                   : pattern_covers(&asked, &grant) ? &grant
                                                                    : NULL;
    return common && access_judge(access, common).kind == VERDICT_ALLOWED;
}

bool api_check_narrowing(const struct sandbox *sandbox, const struct narrowing *narrowing,
                         struct error *error)
{
    if (narrowing->exempt.count == 0)
        return true;
    scoped_access struct access access = {0};
    if (!network_read_access(sandbox, &access, error))
        return false;
    narrowing_clear(&access.narrowing);
    scoped_text_list struct text_list grants = {0};
    text_list_extend(&grants, &access.rules.allow);
    for (size_t index = 0; index < access.rules.secret_count; index++)
        text_list_add(&grants, access.rules.secrets[index].host);
    for (size_t index = 0; index < access.amendment_count; index++)
        text_list_add(&grants, access.amendments[index].pattern);
    for (size_t index = 0; index < narrowing->exempt.count; index++) {
        struct pattern wanted;
        if (!pattern_parse(narrowing->exempt.items[index], &wanted, error))
            return false;
        bool allowed = false;
        for (size_t grant = 0; grant < grants.count && !allowed; grant++)
            allowed = meets(&access, &wanted, grants.items[grant]);
        if (!allowed)
            return refusal(error, EACCES,
                           "allowOut has %s, which the service's policy does not allow; a client "
                           "can only narrow the network, so add it to the pool's policy",
                           narrowing->exempt.items[index]);
    }
    return true;
}

bool api_set_network(struct call *call, struct error *error)
{
    scoped(narrowing_clear) struct narrowing narrowing = {0};
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    return api_read_narrowing(call, call->body, &narrowing, error) &&
           tenure_open(call->lease, &sandbox, SANDBOX_CHANGE, error) &&
           api_check_narrowing(&sandbox, &narrowing, error) &&
           amendments_narrow(&sandbox, &narrowing, error) && api_reply_done(call);
}
