#include "vmm/service/core/holdings.h"

#include <string.h>

#include "vmm/base/files.h"
#include "vmm/base/units.h"
#include "vmm/sandbox/footprint.h"
#include "vmm/service/core/ledger.h"
#include "vmm/service/core/refusal.h"

const char *holdings_own_name(const char *key, const char *stored_name)
{
    size_t length = strlen(key);
    return text_starts_with(stored_name, key) && stored_name[length] == '.'
               ? stored_name + length + 1
               : NULL;
}

char *holdings_snapshot_identifier(const struct service *service, const char *stored_name)
{
    return service->node ? text_format("%s@%s", stored_name, service->node)
                         : text_copy(stored_name);
}

/* The mark of another node stays, and no stored name has one. */
char *holdings_snapshot_name(const struct service *service, const char *key, const char *name)
{
    char *stored_name = text_format("%s.%s", key, holdings_own_name(key, name) ?: name);
    char *mark = strchr(stored_name, '@');
    if (mark && text_equal(mark + 1, service->node))
        *mark = '\0';
    return stored_name;
}

bool holdings_list_snapshots(const struct runtime *runtime, const char *key,
                             struct text_list *names, struct error *error)
{
    scoped_free char *shelf = store_path(runtime, SHELF_SNAPSHOTS, NULL);
    scoped_text_list struct text_list all = {0};
    if (!files_list(shelf, &all, error))
        return false;
    for (size_t index = 0; index < all.count; index++) {
        if (holdings_own_name(key, all.items[index]))
            text_list_add(names, all.items[index]);
    }
    return true;
}

static void add_entry(struct footprint *footprint, const struct runtime *runtime, const char *shelf,
                      const char *name)
{
    scoped_free char *path = store_path(runtime, shelf, name);
    footprint_add(footprint, path, 0, 0);
}

uint64_t holdings_measure(struct service *service, const char *key)
{
    scoped_lease_list struct lease_list leases = leases_list(service->leases, key);
    scoped_text_list struct text_list snapshots = {0};
    struct error none;
    holdings_list_snapshots(service->runtime, key, &snapshots, &none);
    struct footprint footprint = {0};
    for (size_t index = 0; index < leases.count; index++)
        add_entry(&footprint, service->runtime, SHELF_SANDBOXES, leases.items[index]->name);
    for (size_t index = 0; index < snapshots.count; index++)
        add_entry(&footprint, service->runtime, SHELF_SNAPSHOTS, snapshots.items[index]);
    return footprint_finish(&footprint, NULL);
}

bool holdings_check(struct service *service, const char *key, uint64_t quota, struct error *error)
{
    uint64_t bytes = holdings_measure(service, key);
    return bytes <= quota ||
           refusal(error, EDQUOT,
                   "this key's sandboxes and snapshots take %s, and its quota is %s; remove some",
                   units_format_size(bytes).text, units_format_size(quota).text);
}
