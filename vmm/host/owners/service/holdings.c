#include "vmm/host/owners/service/holdings.h"

#include <errno.h>
#include <string.h>

#include "vmm/base/units.h"
#include "vmm/host/history/checkpoints.h"
#include "vmm/host/owners/service/ledger.h"
#include "vmm/host/sandbox/undo_steps.h"
#include "vmm/host/store/footprint.h"

const char *holdings_own_name(const char *key, const char *stored_name)
{
    size_t length = strlen(key);
    return text_starts_with(stored_name, key) && stored_name[length] == '.'
               ? stored_name + length + 1
               : NULL;
}

char *tenant_snapshot_identifier(const struct tenant *tenant, const char *stored_name)
{
    const char *node = tenant->service->node;
    return node ? text_format("%s@%s", stored_name, node) : text_copy(stored_name);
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
    scoped_text_list struct text_list all = {0};
    if (!store_list(runtime, SHELF_SNAPSHOTS, &all, error))
        return false;
    for (size_t index = 0; index < all.count; index++) {
        if (holdings_own_name(key, all.items[index]))
            text_list_add(names, all.items[index]);
    }
    return true;
}

/* A file that several of these have counts for the last. */
enum holder {
    HOLDER_UNDO,
    HOLDER_KEPT,
    HOLDER_OTHER,
    HOLDER_COUNT,
};

static void add_entry(struct footprint *footprint, const struct runtime *runtime, const char *shelf,
                      const char *name, enum holder holder)
{
    scoped_free char *path = store_path(runtime, shelf, name);
    footprint_add(footprint, path, holder, holder);
}

static void add_history(struct footprint *footprint, const struct runtime *runtime,
                        const char *identifier)
{
    size_t count;
    scoped_free struct checkpoint_name *names = checkpoints_list(runtime, identifier, &count);
    for (size_t index = 0; index < count; index++) {
        scoped_free char *path =
            checkpoints_path(runtime, identifier, checkpoint_name_format(names[index]).text);
        footprint_add(footprint, path, HOLDER_UNDO, HOLDER_UNDO);
    }
}

static void footprint_clear(struct footprint *footprint)
{
    free_pointer(&footprint->links);
}

static uint64_t add_up_links(const struct footprint *footprint)
{
    uint64_t bytes = 0;
    for (size_t index = 0; index < footprint->count; index++)
        bytes += footprint->links[index].bytes;
    return bytes;
}

uint64_t holdings_weigh(const struct sandbox *sandbox)
{
    scoped(footprint_clear) struct footprint footprint = {0};
    footprint_add(&footprint, sandbox->entry.path, 0, 0);
    return add_up_links(&footprint);
}

/* Leaves the bytes at 0 if they are surely no more than `enough`. */
static struct usage measure(struct service *service, const char *key, uint64_t enough)
{
    const struct runtime *runtime = service->runtime;
    scoped_lease_list struct lease_list leases = leases_list(service->leases, key);
    scoped_text_list struct text_list snapshots = {0};
    scoped_text_list struct text_list steps = {0};
    scoped(footprint_clear) struct footprint footprint = {0};
    struct usage usage = {0};
    struct error none;
    for (size_t index = 0; index < leases.count; index++) {
        bool over = lease_is_over(leases.items[index]);
        ++*(over ? &usage.kept : &usage.sandboxes);
        add_entry(&footprint, runtime, SHELF_SANDBOXES, leases.items[index]->name,
                  over ? HOLDER_KEPT : HOLDER_OTHER);
    }
    holdings_list_snapshots(runtime, key, &snapshots, &none);
    for (size_t index = 0; index < snapshots.count; index++)
        add_entry(&footprint, runtime, SHELF_SNAPSHOTS, snapshots.items[index], HOLDER_OTHER);
    if (add_up_links(&footprint) <= enough)
        return usage;

    /* Otherwise what a step or a checkpoint shares with the key would count in no budget. */
    for (size_t index = 0; index < leases.count; index++)
        add_history(&footprint, runtime, leases.items[index]->identifier);
    undo_steps_list(runtime, &steps, &none);
    for (size_t index = 0; index < steps.count; index++)
        add_entry(&footprint, runtime, SHELF_UNDO, steps.items[index], HOLDER_UNDO);
    uint64_t shares[HOLDER_COUNT] = {0};
    footprint_finish(&footprint, shares);
    usage.kept_bytes = shares[HOLDER_KEPT];
    usage.bytes = shares[HOLDER_KEPT] + shares[HOLDER_OTHER];
    return usage;
}

struct usage tenant_measure(const struct tenant *tenant)
{
    return measure(tenant->service, tenant->key, 0);
}

bool holdings_check(const struct tenant *tenant, struct error *error)
{
    uint64_t quota = tenant->terms.most_bytes;
    struct usage usage = measure(tenant->service, tenant->key, quota);
    if (usage.bytes <= quota)
        return true;
    error_set(error,
              "this key has stored %s, and its quota is %s; remove some sandboxes or snapshots",
              units_format_size(usage.bytes).text, units_format_size(quota).text);
    if (usage.kept)
        error_append(error, ", or some of the %s of work that GET /cordon/v1/kept lists",
                     units_format_size(usage.kept_bytes).text);
    error->code = EDQUOT;
    return false;
}
