/* A key's snapshots. To E2B's clients each is also a template. */
#include "vmm/front/service/api.h"

#include <string.h>

#include "vmm/front/service/fields.h"

static json_t *describe(const struct call *call, const char *stored_name)
{
    scoped_free char *identifier = tenant_snapshot_identifier(&call->tenant, stored_name);
    return json_pack("{ss s[s]}", "snapshotID", identifier, "names", strchr(stored_name, '.') + 1);
}

bool api_snapshot(struct call *call, struct error *error)
{
    const char *name = NULL, *checkpoint = NULL;
    if (!field_text(call->body, "name", &name, error) ||
        !field_text(call->body, "checkpoint", &checkpoint, error) ||
        !field_refuse_dropping_memory(call->body, "memory", error))
        return false;
    scoped_free char *stored_name =
        tenant_snapshot(&call->tenant, call->lease, checkpoint, name, error);
    return stored_name && api_reply(call, 201, describe(call, stored_name));
}

bool api_list_snapshots(struct call *call, struct error *error)
{
    const char *sandbox = http_query(call->request, "sandboxID");
    const char *name = http_query(call->request, "name");
    const char *token = http_query(call->request, "nextToken") ?: "";
    scoped_text_list struct text_list names = {0};
    uint64_t size;
    if (!api_read_page_size(call, &size, error) ||
        !tenant_list_snapshots(&call->tenant, sandbox, name, &names, error))
        return false;
    json_t *page = json_array();
    for (size_t index = 0; index < names.count; index++) {
        const char *stored_name = names.items[index];
        if (strcmp(stored_name, token) <= 0)
            continue;
        if (json_array_size(page) == size) {
            http_add_header(call->request, "X-Next-Token", token);
            break;
        }
        json_array_append_new(page, describe(call, stored_name));
        token = stored_name;
    }
    return api_reply(call, 200, page);
}

bool api_delete_snapshot(struct call *call, struct error *error)
{
    return tenant_remove_snapshot(&call->tenant, call->argument, error) && api_reply_done(call);
}

bool api_history(struct call *call, struct error *error)
{
    return api_reply(call, 200, tenant_history(call->lease, error));
}

bool api_rollback(struct call *call, struct error *error)
{
    const char *name = NULL;
    bool keeps_memory = true;
    if (!field_text(call->body, "snapshotID", &name, error) ||
        !field_flag(call->body, "memory", &keeps_memory, error))
        return false;
    if (!name)
        return refusal(error, EINVAL, "snapshotID is missing; GET /snapshots lists them");
    return tenant_rollback(&call->tenant, call->lease, name, !keeps_memory, error) &&
           api_reply_done(call);
}
