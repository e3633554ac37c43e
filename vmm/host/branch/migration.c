/*
 * In 0.1.0 a branch stood on the live directory, and only its baseline says how each file looked
 * to the guest. So the directory is pinned as it is now, and whatever the baseline does not vouch
 * for is marked. A copy stood on a frozen project, and its baseline lists what was applied since.
 */
#include "vmm/host/branch/migration.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/path.h"
#include "vmm/host/branch/branch.h"
#include "vmm/host/branch/pins.h"
#include "vmm/host/sandbox/record.h"
#include "vmm/host/store/file_names.h"
#include "vmm/host/store/frozen.h"
#include "vmm/shared/paths/baseline.h"

#define FILE_OLD_SHOWN FILE_REVIEW "/shown"

struct migration {
    struct base base;
    struct baseline *baseline;
    struct edits edits;
};

static void migration_clear(struct migration *migration)
{
    base_close(&migration->base);
    baseline_cleanup(&migration->baseline);
    edits_clear(&migration->edits);
}

static bool is_as_recorded(const struct baseline_record *record, const struct item *item)
{
    if (!record->mode || !item->mode || S_ISDIR(record->mode) || S_ISDIR(item->mode))
        return (record->mode & S_IFMT) == (item->mode & S_IFMT);
    return item_git_mode(record->mode) == item_git_mode(item->mode) && record->size == item->size &&
           record->inode == item->inode && item_time_of(record->modified) == item->modified &&
           item_time_of(record->changed) == item->changed;
}

static void mark(struct migration *migration, const char *path, struct item item, uint32_t flag)
{
    item.flags |= flag;
    edits_add(&migration->edits, path, &item);
}

/* The guest recorded each name that it listed, so it cannot have meant to delete any other. */
static bool mark_if_unseen(void *context, const char *path, const struct item *item,
                           struct error *error)
{
    (void)error;
    struct migration *migration = context;
    if (S_ISDIR(item->mode) || item_is_through(item) || baseline_find(migration->baseline, path))
        return true;
    const struct baseline_record *above = NULL;
    for (scoped_free char *rest = text_copy(path); !above && rest[0];) {
        *(strrchr(rest, '/') ?: rest) = '\0';
        above = baseline_find(migration->baseline, rest);
    }
    if (above)
        mark(migration, path, *item, ITEM_UNSEEN);
    return true;
}

static bool migrate_branch(struct migration *migration, const struct sandbox *sandbox,
                           struct error *error)
{
    struct base *base = &migration->base;
    if (!pins_take(sandbox, base->packs, NULL, &base->roots.lower, error) ||
        !packs_walk(base->packs, &base->roots.lower, mark_if_unseen, migration, error))
        return false;
    base->roots.host = base->roots.lower;

    size_t count;
    const struct baseline_record *records = baseline_records(migration->baseline, &count);
    for (size_t index = 0; index < count; index++) {
        struct item item;
        if (!packs_find(base->packs, &base->roots.lower, records[index].path, &item, error))
            return false;
        if (item_is_through(&item) || S_ISDIR(item.mode) || S_ISDIR(records[index].mode) ||
            path_is_in_git(records[index].path) || is_as_recorded(&records[index], &item))
            continue;
        mark(migration, records[index].path, item, ITEM_UNCERTAIN);
        base->roots.flags |= ROOTS_BEHIND;
    }
    return true;
}

/* The guest knows a frozen file by its size and time alone, which an inode number of 0 keeps. */
static bool forget_identity(void *context, const char *path, const struct item *item,
                            struct error *error)
{
    (void)error;
    struct item plain = *item;
    plain.inode = 0;
    if (!S_ISDIR(item->mode))
        mark(context, path, plain, 0);
    return true;
}

static bool take_applied(struct migration *migration, const struct pin_request *request,
                         const struct baseline_record *record, struct error *error)
{
    struct base *base = &migration->base;
    struct item frozen, present = {0};
    if (!packs_find(base->packs, &base->roots.lower, record->path, &frozen, error))
        return false;
    if (S_ISDIR(record->mode) || path_is_in_git(record->path))
        return true;
    if (!pin_path(base->packer, request, record->path, &present, error))
        return false;
    if (is_as_recorded(record, &present))
        mark(migration, record->path, present, 0);
    else if (!S_ISDIR(frozen.mode))
        mark(migration, record->path, frozen, ITEM_UNCERTAIN);
    return true;
}

static bool migrate_copy(struct migration *migration, const struct sandbox *sandbox,
                         struct error *error)
{
    struct base *base = &migration->base;
    scoped_free char *frozen = frozen_path(sandbox->runtime, sandbox->specification.frozen);
    scoped(path_rules_cleanup) struct path_rules *none =
        path_rules_create(&(struct path_rule_lists){0}, error);
    const struct pin_request request = {
        .directory = frozen, .rules = none, .whole = true, .verbatim = true};
    if (!pin_project(base->packer, &request, &base->roots.lower, error) ||
        !packs_walk(base->packs, &base->roots.lower, forget_identity, migration, error) ||
        !edits_apply(&migration->edits, base->packer, &base->roots.lower, error))
        return false;
    edits_clear(&migration->edits);

    size_t count;
    const struct baseline_record *records = baseline_records(migration->baseline, &count);
    scoped_pin_scope struct pin_scope scope = {0};
    bool taken = count == 0 || pin_scope_open(&scope, sandbox, error);
    for (size_t index = 0; taken && index < count; index++)
        taken = take_applied(migration, &scope.request, &records[index], error);
    return taken;
}

/* One that cannot be read is as good as none: the guest is asked again, or the user looks again. */
static void take_account(struct base *base, const struct sandbox *sandbox, const char *name,
                         struct item *tree)
{
    scoped_free char *path = entry_file(&sandbox->entry, name);
    scoped_fd int account = open(path, O_RDONLY | O_CLOEXEC);
    struct overlay_state state;
    struct error damage;
    if (account >= 0)
        overlay_read(base->packer, &(struct overlay_source){account, UINT64_MAX, 0},
                     &base->roots.lower, &(struct overlay_stock){0}, tree, &state, NULL, &damage);
}

static void remove_old_files(const struct sandbox *sandbox)
{
    static const char *const names[] = {FILE_FROZEN, FILE_MOVED, FILE_OLD_SHOWN,
                                        FILE_REVIEW "/created"};
    for (size_t index = 0; index < ARRAY_LENGTH(names); index++) {
        scoped_free char *path = entry_file(&sandbox->entry, names[index]);
        unlink(path);
    }
}

bool migration_run(struct sandbox *sandbox, struct error *error)
{
    struct specification *specification = &sandbox->specification;
    if (!specification_has_branch(specification) || specification->pinned)
        return true;

    scoped(migration_clear) struct migration migration = {.base = BASE_CLOSED};
    struct base *base = &migration.base;
    struct roots *roots = &base->roots;
    scoped_free char *journal = entry_file(&sandbox->entry, FILE_BASELINE);
    if (!base_attach(base, &sandbox->entry, error) ||
        !(migration.baseline = baseline_load(journal, error)) ||
        !(specification->frozen ? migrate_copy : migrate_branch)(&migration, sandbox, error))
        return failure_within(error, "cannot bring the branch of %s up to date", sandbox->name);

    roots->base = roots->lower;
    roots->filled = specification->branch_number;
    roots->flags |= specification->frozen ? 0 : ROOTS_STALE;
    /* That release flushed a branch only at a pause and at the end of a `run`. */
    if (!sandbox->entry.staged && sandbox_state(sandbox) == SANDBOX_STOPPED &&
        !branch_is_left_by_run(sandbox)) {
        scoped_free char *account = entry_file(&sandbox->entry, FILE_EXPORT);
        unlink(account);
        roots->flags |= ROOTS_CRASHED;
    }
    take_account(base, sandbox, FILE_EXPORT, &roots->guest);
    take_account(base, sandbox, FILE_OLD_SHOWN, &roots->shown);
    specification->pinned = true;
    free_pointer(&specification->frozen);
    if (!edits_apply(&migration.edits, base->packer, &roots->base, error) ||
        !base_write(base, DURABILITY_POWER, error) || !base_mark_saved(&sandbox->entry, error) ||
        !record_write(sandbox, DURABILITY_POWER, error))
        return false;
    remove_old_files(sandbox);
    return true;
}
