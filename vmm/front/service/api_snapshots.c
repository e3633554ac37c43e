/* A key's snapshots. To E2B's clients each is also a template. */
#include "vmm/front/service/api.h"

#include <string.h>

#include "vmm/front/service/core/holdings.h"
#include "vmm/front/service/fields.h"
#include "vmm/host/saves/snapshots.h"

static json_t *describe(const struct call *call, const char *stored_name)
{
    scoped_free char *identifier = holdings_snapshot_identifier(call->service, stored_name);
    return json_pack("{ss s[s]}", "snapshotID", identifier, "names",
                     holdings_own_name(call->key, stored_name));
}

/* Allocated. Code: ENOENT. */
static char *find_own(const struct call *call, const char *name, struct error *error)
{
    scoped_free char *stored_name = holdings_snapshot_name(call->service, call->key, name);
    scoped_free char *path = store_path(call->service->runtime, SHELF_SNAPSHOTS, stored_name);
    if (store_check_name(stored_name, error) && files_exist(path))
        return take_pointer(&stored_name);
    (void)refusal(error, ENOENT, "this key has no snapshot '%.80s'; GET /snapshots lists them",
                  name);
    return NULL;
}

static bool check_new_name(const struct call *call, const char *stored_name, struct error *error)
{
    const char *name = holdings_own_name(call->key, stored_name);
    if (!name[0] || !store_check_name(stored_name, error))
        return refusal(error, EINVAL,
                       "the name is not valid; use up to %d letters, digits, '.', '-' and '_'",
                       62 - KEY_IDENTIFIER_LENGTH);
    if (pools_has(call->service->pools, name))
        return refusal(error, EEXIST, "'%s' is the name of a pool; choose another", name);
    scoped_free char *existing = find_own(call, name, error);
    return !existing ||
           refusal(error, EEXIST, "a snapshot named '%s' exists; delete it, or choose another name",
                   name);
}

bool api_snapshot(struct call *call, struct error *error)
{
    struct service *service = call->service;
    scoped_free char *invented = store_invent_identifier();
    const char *name = invented;
    if (!field_text(call->body, "name", &name, error) ||
        !field_refuse_dropping_memory(call->body, "memory", error))
        return false;
    scoped_free char *stored_name = holdings_snapshot_name(call->service, call->key, name);
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    scoped_snapshot struct snapshot snapshot = SNAPSHOT_CLOSED;
    lease_touch(call->lease);
    if (!check_new_name(call, stored_name, error) ||
        !holdings_check(service, call->key, call->terms.most_bytes, error) ||
        !tenure_open(call->lease, &sandbox, SANDBOX_CHANGE, error) ||
        !snapshot_create(&snapshot, &sandbox, stored_name, error))
        return false;
    snapshot_close(&snapshot);
    sandbox_close(&sandbox);
    /* Its size is known only now. */
    if (holdings_check(service, call->key, call->terms.most_bytes, error))
        return api_reply(call, 201, describe(call, stored_name));
    struct error ignored;
    snapshot_remove(service->runtime, stored_name, &ignored);
    return false;
}

static bool was_taken_from(const struct call *call, const char *stored_name, const char *sandbox)
{
    scoped_snapshot struct snapshot snapshot = SNAPSHOT_CLOSED;
    struct error gone;
    return snapshot_open(&snapshot, call->service->runtime, stored_name, &gone) &&
           text_equal(snapshot.sandbox, sandbox);
}

bool api_list_snapshots(struct call *call, struct error *error)
{
    const char *sandbox = http_query(call->request, "sandboxID");
    const char *name = http_query(call->request, "name");
    const char *token = http_query(call->request, "nextToken") ?: "";
    scoped_free char *wanted = name ? holdings_snapshot_name(call->service, call->key, name) : NULL;
    scoped_text_list struct text_list names = {0};
    uint64_t size;
    if (!api_read_page_size(call, &size, error) ||
        !holdings_list_snapshots(call->service->runtime, call->key, &names, error))
        return false;
    json_t *page = json_array();
    for (size_t index = 0; index < names.count; index++) {
        const char *stored_name = names.items[index];
        if (strcmp(stored_name, token) <= 0 || (wanted && !text_equal(wanted, stored_name)) ||
            (sandbox && !was_taken_from(call, stored_name, sandbox)))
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
    scoped_free char *stored_name = find_own(call, call->argument, error);
    if (!stored_name && pools_has(call->service->pools, call->argument))
        return refusal(error, EACCES, "'%s' is a pool; only the service's configuration removes it",
                       call->argument);
    return stored_name && snapshot_remove(call->service->runtime, stored_name, error) &&
           api_reply_done(call);
}

/* Another shape would take memory that was never admitted. */
static bool check_same_shape(const struct call *call, const char *stored_name, struct error *error)
{
    scoped_snapshot struct snapshot snapshot = SNAPSHOT_CLOSED;
    if (!snapshot_open(&snapshot, call->service->runtime, stored_name, error))
        return false;
    const struct shape *shape = &snapshot.specification.shape;
    const struct lease *lease = call->lease;
    return (shape->memory == lease->memory && shape->cpus == lease->cpus &&
            shape->disk == lease->disk) ||
           refusal(error, EAGAIN, "%s is of a machine of another size; create a sandbox from it",
                   stored_name);
}

bool api_rollback(struct call *call, struct error *error)
{
    const char *name = NULL;
    if (!field_text(call->body, "snapshotID", &name, error))
        return false;
    if (!name)
        return refusal(error, EINVAL, "snapshotID is missing; GET /snapshots lists them");
    scoped_free char *stored_name = find_own(call, name, error);
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    lease_touch(call->lease);
    return stored_name && check_same_shape(call, stored_name, error) &&
           tenure_open(call->lease, &sandbox, SANDBOX_CHANGE, error) &&
           tenure_rollback(call->lease, &sandbox, stored_name, error) && api_reply_done(call);
}
