/*
 * E2B's network rules. There, everything is open unless denyOut closes it, and allowOut makes
 * exceptions to denyOut. Here "everything" is what the sandbox's policy allows, so a client can
 * only ever take away.
 */
#include "vmm/front/service/api.h"

#include "vmm/front/service/fields.h"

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
    if (!open)
        text_list_add_once(&narrowing->blocked, "*");
    return true;
}

bool api_set_network(struct call *call, struct error *error)
{
    scoped(narrowing_clear) struct narrowing narrowing = {0};
    return api_read_narrowing(call, call->body, &narrowing, error) &&
           lease_narrow(call->lease, &narrowing, error) && api_reply_done(call);
}
