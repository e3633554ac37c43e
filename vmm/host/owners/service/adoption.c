#include "vmm/host/owners/service/adoption.h"

#include <sys/file.h>

#include "vmm/base/document.h"

/* A fork by the command line inherits the labels, but they do not name its own parent. */
static bool was_made_by_service(const struct sandbox *sandbox)
{
    return !sandbox->parent ||
           text_equal(sandbox->parent, specification_label(&sandbox->specification, FORK_LABEL));
}

static void take_up(struct lease *lease)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    struct error gone;
    if (!tenure_open_work(lease, &sandbox, SANDBOX_PEEK, &gone))
        return;
    enum sandbox_state state = sandbox_state(&sandbox);
    if (state == SANDBOX_RUNNING)
        pools_account(lease_service(lease)->pools, NULL, &sandbox);
    lease_service(lease)->log("adopted",
                              json_pack("{ss ss}", "sandbox", sandbox.name, "state",
                                        sandbox.kept ? "kept" : sandbox_state_name(state)));
}

static void take_stray(struct service *service, const char *name)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    scoped_entry struct entry entry = ENTRY_EMPTY;
    struct error error;
    if (!sandbox_open(&sandbox, service->runtime, name, SANDBOX_PEEK, &error))
        return;
    const char *key = specification_label(&sandbox.specification, KEY_LABEL);
    /* A new sandbox is locked until it has its lease. */
    if (!key || !was_made_by_service(&sandbox) || keyring_is_revoked(service->keyring, key) ||
        !entry_lock(&entry, sandbox.entry.path, LOCK_EX | LOCK_NB, &error))
        return;
    scoped_lease struct lease *lease = leases_find_any(service->leases, name);
    if (lease)
        return;
    scoped_json json_t *metadata = json_object();
    const struct lease wish = {
        .key = (char *)key,
        .traffic_token = (char *)"",
        .template = (char *)(specification_label(&sandbox.specification, POOL_LABEL) ?: ""),
        .metadata = metadata,
        .pauses_at_timeout = true, /* nobody knows whether it holds work */
    };
    lease = leases_grant(service->leases, &wish, NULL, &sandbox,
                         sandbox.kept ? 0 : service_terms(service).lease_default, &error);
    if (lease)
        take_up(lease);
    else
        runtime_notify(service->runtime, "%s", error.message);
}

void adoption_take_strays(struct service *service)
{
    scoped_text_list struct text_list names = {0};
    struct error error;
    if (!store_list(service->runtime, SHELF_SANDBOXES, &names, &error))
        runtime_notify(service->runtime, "%s", error.message);
    scoped_lease_list struct lease_list list = leases_list(service->leases, NULL);
    scoped_json json_t *leased = json_object();
    for (size_t index = 0; index < list.count; index++)
        json_object_set_new(leased, list.items[index]->name, json_true());
    for (size_t index = 0; index < names.count; index++) {
        if (!json_object_get(leased, names.items[index]))
            take_stray(service, names.items[index]);
    }
}

bool adoption_begin(struct service *service, struct error *error)
{
    if (!leases_load(service->leases, error))
        return false;
    scoped_lease_list struct lease_list list = leases_list(service->leases, NULL);
    for (size_t index = 0; index < list.count; index++)
        take_up(list.items[index]);
    adoption_take_strays(service);
    return true;
}

bool adoption_take_aside(struct lease *source, const char *name, struct error *error)
{
    struct service *service = lease_service(source);
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!sandbox_open(&sandbox, service->runtime, name, SANDBOX_CHANGE, error))
        return false;
    struct lease wish = *source;
    wish.idempotency = NULL;
    scoped_lease struct lease *lease =
        leases_find_any(service->leases, name)
            ?: leases_grant(service->leases, &wish, NULL, &sandbox, 0, error);
    return lease != NULL;
}
