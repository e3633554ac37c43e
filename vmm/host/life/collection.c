#include "vmm/host/life/collection.h"

#include <errno.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/base/process.h"
#include "vmm/host/branch/branch.h"
#include "vmm/host/branch/pins.h"
#include "vmm/host/grants/network.h"
#include "vmm/host/history/budget.h"
#include "vmm/host/life/kept.h"
#include "vmm/host/life/removal_journal.h"
#include "vmm/host/life/undo_budget.h"
#include "vmm/host/sandbox/audit.h"
#include "vmm/host/sandbox/instance.h"
#include "vmm/host/sandbox/leftovers.h"
#include "vmm/host/setup/setup.h"
#include "vmm/host/store/frozen.h"

enum {
    ROUTINE_INTERVAL_SECONDS = 3600,
    RESUMABLE_SECONDS = 7 * 24 * 3600,
    MONITOR_EXIT_MILLISECONDS = 30000,
    REMOVAL_ATTEMPTS = 3,
};

/*
 * A monitor here has lost its lifeline, and is on its way out. But one that was launched just
 * before its caller died may only now be making its first files.
 */
static bool remove_unlocked(const struct entry *entry, struct error *error)
{
    for (int attempt = 0; attempt < REMOVAL_ATTEMPTS; attempt++) {
        instance_await_exit(entry, MONITOR_EXIT_MILLISECONDS);
        if (files_remove_tree(entry->path, error))
            return true;
    }
    return false;
}

/* Deletes every directory on a shelf that nobody has locked. */
static bool sweep(const struct runtime *runtime, const char *shelf, size_t *count,
                  struct error *error)
{
    scoped_text_list struct text_list names = {0};
    if (!store_list(runtime, shelf, &names, error))
        return false;
    for (size_t index = 0; index < names.count; index++) {
        scoped_entry struct entry entry = ENTRY_EMPTY;
        struct error busy;
        if (!store_lock(&entry, runtime, shelf, names.items[index], LOCK_EX | LOCK_NB, &busy))
            continue;
        if ((!text_equal(shelf, SHELF_STAGING) && !entry_withdraw(&entry, runtime, error)) ||
            !remove_unlocked(&entry, error))
            return false;
        ++*count;
    }
    return true;
}

void collected_clear(struct collected *collected)
{
    text_list_clear(&collected->sandboxes);
    text_list_clear(&collected->undoable);
    text_list_clear(&collected->kept);
}

/* It belongs to a `run --rm` or an `mcp --rm`. A fork that a person makes of it has no owner. */
static bool is_disposable(const struct sandbox *sandbox)
{
    return sandbox->drops_changes && sandbox->owner;
}

static bool is_over(const struct sandbox *sandbox, bool routine)
{
    /* A `run` is left to report the end of its own sandbox. */
    if (sandbox->transient || is_disposable(sandbox))
        return !process_is_alive(sandbox->owner);
    return sandbox->kept ||
           (sandbox_has_expired(sandbox) && (!routine || branch_is_left_by_run(sandbox) ||
                                             sandbox->deadline + RESUMABLE_SECONDS <= time(NULL)));
}

/* Returns whether it is gone. */
static bool collect_sandbox(struct runtime *runtime, const char *name, bool routine,
                            struct collected *collected)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    struct error error;
    if (!sandbox_open(&sandbox, runtime, name, SANDBOX_PEEK, &error) ||
        !is_over(&sandbox, routine) || !sandbox_relock(&sandbox, SANDBOX_CHANGE, &error) ||
        !is_over(&sandbox, routine))
        return false;

    enum kept_verdict verdict = KEPT_NOTHING;
    if (is_disposable(&sandbox) ? !sandbox_remove(&sandbox, &error)
                                : !kept_retire(&sandbox, &verdict, &error)) {
        if (error.code == ENOENT && !files_exist(sandbox.entry.path))
            return true;
        runtime_notify(runtime, "%s is left as it is: %s", name, error.message);
        verdict = KEPT_WORK;
    }
    text_list_add(verdict == KEPT_WORK ? &collected->kept : &collected->sandboxes, name);
    if (verdict == KEPT_ASIDE)
        text_list_add(&collected->undoable, name);
    return verdict != KEPT_WORK;
}

static bool collect_objects(const struct runtime *runtime, size_t *count, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    if (!store_list(runtime, SHELF_OBJECTS, &names, error))
        return false;
    for (size_t index = 0; index < names.count; index++) {
        scoped_free char *path = store_path(runtime, SHELF_OBJECTS, names.items[index]);
        struct stat status;
        *count += lstat(path, &status) == 0 && status.st_nlink == 1 && unlink(path) == 0;
    }
    return true;
}

bool collection_run(struct runtime *runtime, unsigned flags, struct collected *collected,
                    struct error *error)
{
    bool templates = flags & COLLECT_TEMPLATES, routine = flags & COLLECT_ROUTINE;
    scoped_text_list struct text_list names = {0};
    removal_journal_recover(runtime);
    if (!store_list(runtime, SHELF_SANDBOXES, &names, error))
        return false;
    for (size_t index = 0; index < names.count; index++) {
        if (!collect_sandbox(runtime, names.items[index], routine, collected))
            collected->leftovers += leftovers_collect(runtime, names.items[index]);
    }
    collected->steps += undo_budget_collect(runtime, flags & COLLECT_STEPS);
    collected->checkpoints += budget_collect(runtime, flags & COLLECT_STEPS ? BUDGET_PURGING
                                                      : routine             ? BUDGET_QUICK
                                                                            : BUDGET_WAITING);
    if (flags & COLLECT_STEPS)
        text_list_clear(&collected->undoable);
    return (!templates || sweep(runtime, SHELF_TEMPLATES, &collected->templates, error)) &&
           setup_collect(runtime, templates, &collected->templates, error) &&
           sweep(runtime, SHELF_STAGING, &collected->leftovers, error) &&
           frozen_collect(runtime, &collected->objects, error) &&
           pins_collect(runtime, !routine, &collected->objects, error) &&
           collect_objects(runtime, &collected->objects, error) && audit_collect(runtime, error) &&
           network_collect(runtime, error);
}

void collection_retire_orphan(struct runtime *runtime, const char *name)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    scoped_collected struct collected collected = {0};
    struct error absent;
    if (sandbox_open(&sandbox, runtime, name, SANDBOX_PEEK, &absent) && sandbox.transient)
        collect_sandbox(runtime, name, true, &collected);
}

void collection_tidy(struct runtime *runtime)
{
    scoped_collected struct collected collected = {0};
    struct error ignored;
    sweep(runtime, SHELF_STAGING, &collected.leftovers, &ignored);
    pins_flush(runtime);
    if (store_is_due(runtime, "collected", ROUTINE_INTERVAL_SECONDS))
        collection_run(runtime, COLLECT_ROUTINE, &collected, &ignored);
}
