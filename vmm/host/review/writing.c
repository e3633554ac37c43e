#include "vmm/host/review/writing.h"

#include <errno.h>
#include <string.h>

#include "vmm/host/branch/read_through.h"
#include "vmm/host/review/files/transaction.h"
#include "vmm/host/store/file_names.h"

/* In a journal's owner, after the sandbox and before the name of a step. */
enum {
    CONFIRMS = '+',
    ERASES = '-'
};

static void conclude_step(const struct runtime *runtime, const char *owner)
{
    const char *word = strrchr(owner, ' ');
    if (!word || (word[1] != CONFIRMS && word[1] != ERASES) || !word[2])
        return;
    scoped_free char *path = store_path(runtime, SHELF_UNDO, word + 2);
    (word[1] == CONFIRMS ? undo_step_confirm : undo_step_erase)(path);
}

/* What names a sandbox in a journal. Allocated. */
static char *describe_owner(const struct sandbox *sandbox)
{
    return text_format("%s %s", sandbox->name, sandbox->identifier);
}

/* The journal is to stay if the disk is full, so that a later command tries again. */
static bool must_try_again(const struct runtime *runtime, const struct error *error)
{
    bool full = error->code == ENOSPC || error->code == EDQUOT;
    runtime_notify(runtime, "%s`cordon diff` will still show what was applied: %s",
                   full ? "until you make room, " : "", error->message);
    return full;
}

/* The sandbox is not locked, as its holder may be waiting for the lock that we hold. */
static bool note_recovered(struct runtime *runtime, const struct recovery *recovery,
                           struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    scoped_free char *name =
        text_format("%.*s", (int)strcspn(recovery->owner, " "), recovery->owner);
    if (!recovery->finished || !sandbox_open(&sandbox, runtime, name, SANDBOX_PEEK, error))
        return true;
    scoped_free char *owner = describe_owner(&sandbox);
    scoped_free char *path = entry_file(&sandbox.entry, FILE_REVIEW "/" FILE_RECOVERED);
    scoped_writer struct wire_writer kept = {0};
    wire_put_text_list(&kept, &recovery->kept);
    return !text_starts_with(recovery->owner, owner) ||
           files_replace(path, kept.data, kept.size, DURABILITY_POWER, error) ||
           error->code == ENOENT;
}

static bool recover(struct runtime *runtime, const char *directory, struct error *error)
{
    scoped(recovery_clear) struct recovery recovery = {0};
    if (!transaction_recover(directory, &recovery, error))
        return false;
    if (!recovery.workspace)
        return true;

    if (recovery.finished)
        conclude_step(runtime, recovery.owner);
    runtime_notify(runtime, "%s an interrupted apply in %s",
                   recovery.finished ? "finished" : "undid", recovery.workspace);
    for (size_t index = 0; index < recovery.kept.count; index++) {
        scoped_free char *path = path_printable(recovery.kept.items[index]);
        runtime_notify(runtime, "left %s alone, as it has changed since", path);
    }
    return (!note_recovered(runtime, &recovery, error) && must_try_again(runtime, error)) ||
           transaction_forget(directory, error);
}

int writing_lock(struct runtime *runtime, bool wait, struct error *error)
{
    scoped_free char *directory = store_path(runtime, SHELF_APPLYING, NULL);
    scoped_fd int lock = transaction_lock(directory, wait, error);
    return lock >= 0 && recover(runtime, directory, error) ? take_fd(&lock) : -1;
}

bool review_recover(struct runtime *runtime, struct error *error)
{
    scoped_fd int lock = writing_lock(runtime, false, error);
    return lock >= 0 || error->code == EWOULDBLOCK;
}

static bool advance_base(struct visit *visit, const struct writing *writing, struct error *error)
{
    struct base *base = visit->branch->base;
    roots_conclude_apply(&base->roots);
    base->roots.shown = writing->next_shown;
    if (!writing->undoes && !doubts_remain(base->packs, &base->roots.base, &base->roots.guest))
        base->roots.flags &= ~ROOTS_CUT_SHORT;
    return read_through_accept(&visit->sandbox, base, &writing->paths, error) &&
           base_write(base, DURABILITY_POWER, error);
}

bool writing_run(struct visit *visit, const struct writing *writing, struct error *error)
{
    struct runtime *runtime = visit->sandbox.runtime;
    struct base *base = visit->branch->base;
    scoped_free char *directory = store_path(runtime, SHELF_APPLYING, NULL);
    scoped_free char *sandbox = describe_owner(&visit->sandbox);
    scoped_free char *owner =
        writing->step ? text_format("%s %c%s", sandbox, writing->undoes ? ERASES : CONFIRMS,
                                    path_last_name(writing->step->entry.path))
                      : text_copy(sandbox);
    base->roots.applying = writing->next_base;
    if (!base_write(base, DURABILITY_POWER, error))
        return failure_within(error, "nothing was applied");
    if (!transaction_apply(directory, owner, visit->branch->destination, writing->outcome, error))
        return false;
    conclude_step(runtime, owner);
    return (!advance_base(visit, writing, error) && must_try_again(runtime, error)) ||
           transaction_forget(directory, error) ||
           failure_within(error, "the changes were applied");
}
