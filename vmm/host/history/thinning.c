#include "vmm/host/history/thinning.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/file.h>

#include "vmm/base/document.h"
#include "vmm/base/path.h"
#include "vmm/host/history/checkpoint_edits.h"
#include "vmm/host/sandbox/undo_steps.h"
#include "vmm/host/store/file_names.h"
#include "vmm/host/store/footprint.h"

/* Those of a lower rank go first. */
enum rank {
    RANK_REMOVED,
    RANK_ORDINARY,
    RANK_REMOVED_TIP,
    RANK_TIP,
    RANK_HEAD,
};

struct thinning_candidate {
    char *path;
    const struct sandbox *sandbox; /* NULL if it has been removed */
    struct checkpoint_name name;
    enum rank rank;
    int64_t created;
    double worth;
    uint64_t bytes; /* that it frees once those before it have gone */
};

void thinning_clear(struct thinning *thinning)
{
    for (size_t index = 0; index < thinning->count; index++)
        free(thinning->candidates[index].path);
    for (size_t index = 0; index < thinning->sandbox_count; index++)
        sandbox_close(&thinning->sandboxes[index]);
    free(thinning->candidates);
    free(thinning->sandboxes);
}

/* False if any could not be read, so that a history may have an owner that is not among them. */
static bool open_sandboxes(struct thinning *thinning)
{
    scoped_text_list struct text_list names = {0};
    struct error error;
    bool complete = store_list(thinning->runtime, SHELF_SANDBOXES, &names, &error);
    for (size_t index = 0; index < names.count; index++) {
        scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
        if (sandbox_open(&sandbox, thinning->runtime, names.items[index], SANDBOX_PEEK, &error))
            sandbox_take_over(array_append(thinning->sandboxes, thinning->sandbox_count), &sandbox);
        else
            complete &= error.code == ENOENT;
    }
    return complete;
}

static const struct sandbox *find_owner(const struct thinning *thinning, const char *identifier)
{
    for (size_t index = 0; index < thinning->sandbox_count; index++) {
        if (text_equal(thinning->sandboxes[index].identifier, identifier))
            return &thinning->sandboxes[index];
    }
    return NULL;
}

static void add_history(struct thinning *thinning, const char *identifier,
                        const struct sandbox *sandbox)
{
    size_t count;
    scoped_free struct checkpoint_name *names =
        checkpoints_list(thinning->runtime, identifier, &count);
    scoped_free char *head = sandbox ? checkpoint_read_head(sandbox) : NULL;
    for (size_t index = 0; index < count; index++) {
        const struct checkpoint_text name = checkpoint_name_format(names[index]);
        scoped_free char *path = checkpoints_path(thinning->runtime, identifier, name.text);
        scoped_free char *tip = path_join(path, FILE_TIP);
        scoped_json json_t *record = checkpoint_read(path);
        bool is_tip = files_exist(tip);
        if (!record ? !checkpoint_is_flushed(path) : sandbox && sandbox->kept && !is_tip) {
            thinning->erased += checkpoint_erase(path);
        } else if (record && checkpoint_has_machine(path)) {
            enum rank rank = !sandbox ? is_tip ? RANK_REMOVED_TIP : RANK_REMOVED
                             : text_equal(head, name.text) ? RANK_HEAD
                             : is_tip                      ? RANK_TIP
                                                           : RANK_ORDINARY;
            *array_append(thinning->candidates, thinning->count) =
                (struct thinning_candidate){take_pointer(&path), sandbox, names[index], rank,
                                            .created = document_get_integer(record, "created_ms")};
        }
    }
}

/* An `rm` or an `undo` may be moving it from one shelf to the other. */
static bool can_come_back(struct runtime *runtime, const char *identifier)
{
    scoped_free char *name = NULL;
    return undo_steps_exist(runtime, identifier) ||
           (name = sandbox_find_name(runtime, identifier, NULL)) != NULL ||
           undo_steps_exist(runtime, identifier);
}

static int newest_first(const void *first, const void *second)
{
    const struct thinning_candidate *one = first, *other = second;
    return (one->created < other->created) - (one->created > other->created);
}

static int by_rank_and_worth(const void *first, const void *second)
{
    const struct thinning_candidate *one = first, *other = second;
    return one->rank != other->rank ? (int)one->rank - (int)other->rank
                                    : (one->worth > other->worth) - (one->worth < other->worth);
}

/* Every second one lasts twice as long as its neighbours, every fourth twice as long again. */
static void put_in_order(struct thinning *thinning)
{
    enum {
        HIGHEST_ROUNDNESS = 1 << 16
    };
    qsort(thinning->candidates, thinning->count, sizeof *thinning->candidates, newest_first);
    for (size_t age = 0; age < thinning->count; age++) {
        struct thinning_candidate *candidate = &thinning->candidates[age];
        int roundness = __builtin_ctz(candidate->name.command | HIGHEST_ROUNDNESS);
        candidate->worth = (candidate->name.part ? 1 : 1 << roundness) / (double)(age + 1);
    }
    qsort(thinning->candidates, thinning->count, sizeof *thinning->candidates, by_rank_and_worth);
}

static void measure(struct thinning *thinning)
{
    struct footprint footprint = {0};
    scoped_free uint64_t *shares = allocate(thinning->count + 1, sizeof *shares);
    scoped_text_list struct text_list steps = {0};
    struct error none;
    /* Otherwise what a step shares with a checkpoint would count in neither's budget. */
    undo_steps_list(thinning->runtime, &steps, &none);
    for (size_t index = 0; index < steps.count; index++) {
        scoped_free char *path = store_path(thinning->runtime, SHELF_UNDO, steps.items[index]);
        footprint_add(&footprint, path, 0, 0);
    }
    for (size_t index = 0; index < thinning->count; index++)
        footprint_add(&footprint, thinning->candidates[index].path, index + 1, index + 1);
    thinning->bytes = footprint_finish(&footprint, shares);
    thinning->bytes -= shares[0];
    for (size_t index = 0; index < thinning->count; index++)
        thinning->candidates[index].bytes = shares[index + 1];
}

void thinning_survey(struct thinning *thinning, bool all)
{
    struct runtime *runtime = thinning->runtime;
    scoped_text_list struct text_list identifiers = {0};
    struct error none;
    store_list(runtime, SHELF_HISTORY, &identifiers, &none);
    bool knows_all = open_sandboxes(thinning);
    for (size_t index = 0; index < identifiers.count; index++) {
        const char *identifier = identifiers.items[index];
        const struct sandbox *sandbox = find_owner(thinning, identifier);
        bool is_orphan = !sandbox && knows_all && !can_come_back(runtime, identifier);
        if (all || is_orphan)
            thinning->erased += checkpoints_purge(runtime, identifier);
        else if (sandbox || knows_all || undo_steps_exist(runtime, identifier))
            add_history(thinning, identifier, sandbox);
        if (is_orphan)
            sandbox_erase_history(runtime, identifier);
    }
    if (thinning->count > 0) {
        put_in_order(thinning);
        measure(thinning);
    }
}

static bool give_up(const struct thinning_candidate *candidate)
{
    struct error stays;
    return candidate->rank == RANK_TIP
               ? checkpoint_edits_keep_only(candidate->sandbox,
                                            checkpoint_name_format(candidate->name).text, &stays)
               : checkpoint_erase(candidate->path);
}

void thinning_run(struct thinning *thinning, uint64_t most_bytes, size_t most_checkpoints)
{
    size_t left = thinning->count;
    for (size_t index = 0; index < thinning->count; index++) {
        const struct thinning_candidate *candidate = &thinning->candidates[index];
        if (candidate->rank >= (thinning->asks_guests ? RANK_HEAD : RANK_TIP) ||
            (thinning->bytes <= most_bytes && left <= most_checkpoints))
            break;
        if (!give_up(candidate))
            continue;
        thinning->bytes -= candidate->bytes;
        thinning->erased++;
        left--;
    }
}
