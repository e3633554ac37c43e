#include "vmm/host/life/undo_budget.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/file.h>
#include <time.h>

#include "vmm/base/units.h"
#include "vmm/host/launch/saved_files.h"
#include "vmm/host/sandbox/leftovers.h"
#include "vmm/host/sandbox/undo_steps.h"
#include "vmm/host/store/footprint.h"

#define DEFAULT_LIMIT (10 * GIBIBYTE)

enum {
    STEP_LIMIT = 2000,
    FEW_STEPS = 32,
    INTERVAL_SECONDS = 10,
};

/* Those of a lower rank go first. */
enum rank {
    RANK_IDLE_MACHINE,
    RANK_NOT_TYPED,
    RANK_MACHINE,
    RANK_TREES,
    RANK_NEWEST,
};

struct candidate {
    const char *name;
    enum rank rank;
    size_t age_order;
};

static uint64_t read_limit(const struct runtime *runtime)
{
    return footprint_read_limit(runtime, "CORDON_UNDO_LIMIT", DEFAULT_LIMIT);
}

static enum rank rank_of(const struct undo_step *step)
{
    bool is_machine = step->kind == UNDO_REMOVAL || step->kind == UNDO_ROLLBACK;
    return is_machine && !step->has_work ? RANK_IDLE_MACHINE
           : !step->typed_in             ? RANK_NOT_TYPED
           : is_machine                  ? RANK_MACHINE
                                         : RANK_TREES;
}

static int by_rank(const void *first, const void *second)
{
    const struct candidate *one = first, *other = second;
    return one->rank != other->rank ? (int)one->rank - (int)other->rank
                                    : (one->age_order > other->age_order ? 1 : -1);
}

static bool erase(const struct runtime *runtime, const char *name)
{
    scoped_free char *path = store_path(runtime, SHELF_UNDO, name);
    scoped_entry struct entry entry = ENTRY_EMPTY;
    struct error busy;
    if (!entry_lock(&entry, path, LOCK_EX | LOCK_NB, &busy))
        return false;
    undo_step_erase(path);
    return true;
}

static bool drop_memory(struct runtime *runtime, const char *name)
{
    scoped_undo_step struct undo_step step = UNDO_STEP_CLOSED;
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    struct error error;
    return undo_step_open(&step, runtime, name, LOCK_EX | LOCK_NB, &error) &&
           undo_step_open_record(&step, runtime, &sandbox, &error) &&
           saved_files_keep_disks_only(&sandbox, &error);
}

/*
 * Saved memory goes before any step does. A disk that something else has filled is no reason to
 * erase work, so only memory and machines without any give way to that.
 */
static size_t make_room(struct runtime *runtime, const struct candidate *candidates, size_t count)
{
    struct footprint footprint = {0};
    scoped_free uint64_t *shares = allocate(2 * count, sizeof *shares);
    for (size_t index = 0; index < count; index++) {
        scoped_free char *path = store_path(runtime, SHELF_UNDO, candidates[index].name);
        footprint_add(&footprint, path, count + index, index);
    }
    uint64_t used = footprint_finish(&footprint, shares);
    uint64_t limit = read_limit(runtime);
    uint64_t polite_limit = footprint_leave_room(runtime, limit, used);
    for (size_t index = 0; index < count && used > polite_limit; index++) {
        if (shares[index] && drop_memory(runtime, candidates[index].name))
            used -= shares[index];
    }

    /* What cannot go must not push all the rest out. */
    for (size_t index = 0; index < count; index++)
        used -= candidates[index].rank == RANK_NEWEST ? shares[count + index] : 0;
    size_t erased = 0;
    for (size_t index = 0; index < count && candidates[index].rank != RANK_NEWEST; index++) {
        bool is_idle = candidates[index].rank == RANK_IDLE_MACHINE;
        if ((used > (is_idle ? polite_limit : limit) || count - erased > STEP_LIMIT) &&
            erase(runtime, candidates[index].name)) {
            used -= shares[count + index];
            erased++;
        }
    }
    return erased;
}

static size_t trim(struct runtime *runtime, const struct text_list *names, bool all)
{
    scoped_free struct candidate *candidates = allocate(names->count + 1, sizeof *candidates);
    scoped_free char *newest_group = NULL;
    size_t count = 0, erased = 0;
    bool found_typed = false;
    for (size_t index = names->count; index-- > 0;) {
        const char *name = names->items[index];
        scoped_undo_step struct undo_step step = UNDO_STEP_CLOSED;
        struct error error;
        bool counts = undo_step_open(&step, runtime, name, 0, &error);
        if (all || undo_step_time(name) + UNDO_KEPT_SECONDS < time(NULL)) {
            erased += erase(runtime, name);
        } else if (counts) {
            bool is_last_typed = step.typed_in && !found_typed;
            found_typed |= is_last_typed;
            newest_group = is_last_typed ? text_copy(step.group) : newest_group;
            bool is_newest =
                count == 0 || is_last_typed || (step.group && text_equal(step.group, newest_group));
            candidates[count++] =
                (struct candidate){name, is_newest ? RANK_NEWEST : rank_of(&step), index};
        }
    }
    qsort(candidates, count, sizeof *candidates, by_rank);
    return erased + (count ? make_room(runtime, candidates, count) : 0);
}

void undo_budget_enforce(struct runtime *runtime)
{
    scoped_text_list struct text_list names = {0};
    struct error error;
    /* A look at every file of every step costs more than a rollback. */
    bool is_due = store_is_due(runtime, "trimmed", INTERVAL_SECONDS);
    bool is_tight = footprint_leave_room(runtime, read_limit(runtime), 0) < GIBIBYTE;
    if ((is_due || is_tight) && undo_steps_list(runtime, &names, &error) &&
        (is_due || names.count <= FEW_STEPS))
        trim(runtime, &names, false);
}

static void sweep(struct runtime *runtime, const char *name)
{
    scoped_undo_step struct undo_step step = UNDO_STEP_CLOSED;
    scoped_text_list struct text_list journals = {0};
    struct error error;
    if (undo_step_open(&step, runtime, name, LOCK_EX | LOCK_NB, &error)) {
        scoped_text_list struct text_list unfinished = {0};
        leftovers_list_unfinished(&step.entry, &unfinished);
        for (size_t index = 0; index < unfinished.count; index++)
            files_remove_tree(unfinished.items[index], &error);
        return;
    }
    if (error.code != ENOENT || step.entry.lock < 0 ||
        !store_list(runtime, SHELF_APPLYING, &journals, &error) || journals.count > 0)
        return;
    /* A recovery needs no lock of the step's, and may have confirmed it just now. */
    scoped_free char *record = entry_file(&step.entry, FILE_STEP);
    if (!files_exist(record))
        undo_step_erase(step.entry.path);
}

size_t undo_budget_collect(struct runtime *runtime, bool all)
{
    scoped_text_list struct text_list names = {0};
    struct error error;
    if (!undo_steps_list(runtime, &names, &error))
        return 0;
    for (size_t index = 0; index < names.count; index++)
        sweep(runtime, names.items[index]);
    return trim(runtime, &names, all);
}
