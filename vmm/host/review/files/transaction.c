/*
 * Each new version is first made beside its place, a new directory with all its contents. Then
 * each step is at most two renames: the old version aside, the new one in. Which of the temporary
 * names exist says how far a step has come, so going on and going back can both be repeated.
 *
 * A file or link that replaces another takes its name in one move, so that a reader always finds
 * one of them. That has a half-way state of its own, which `settle` turns into one of the others.
 *
 * Every operation takes one name in a directory that was reached through no symbolic link.
 */
#include "vmm/host/review/files/transaction.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/base/io.h"
#include "vmm/host/review/files/journal.h"
#include "vmm/host/review/files/staging.h"
#include "vmm/shared/paths/host.h"

#define FILE_JOURNAL "journal"

enum {
    /* Up to here, flushing each path beats waiting for all else that the host has written. */
    FEW_STEPS = 64
};

struct transaction {
    struct apply_journal journal;
    int root;
    /* Only when recovering. */
    struct text_list *kept; /* collects the steps that the user has overtaken */
    uint64_t interrupted;   /* the journal's time, which is after all was staged */
};

/* Where a step happens. */
struct site {
    const struct step *step;
    int parent; /* or a negative errno */
    const char *name;
    char new_name[56], old_name[56];
};

static void site_close(struct site *site)
{
    close_fd(&site->parent);
}

static struct site site_open(const struct transaction *transaction, size_t index)
{
    const struct step *step = &transaction->journal.steps[index];
    struct site site = {.step = step, .name = path_last_name(step->path)};
    scoped_free char *directory = text_format("%.*s", (int)(site.name - step->path), step->path);
    site.parent = fs_host_open(transaction->root, directory, O_PATH | O_DIRECTORY);
    uint64_t token = transaction->journal.token;
    snprintf(site.new_name, sizeof site.new_name, ".cordon-%016" PRIx64 "-%zu.new", token, index);
    snprintf(site.old_name, sizeof site.old_name, ".cordon-%016" PRIx64 "-%zu.old", token, index);
    return site;
}

static bool exists(const struct site *site, const char *name)
{
    struct stat status;
    return fstatat(site->parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool move(const struct site *site, const char *from, const char *to, struct error *error)
{
    if (renameat2(site->parent, from, site->parent, to, RENAME_NOREPLACE) == 0)
        return true;
    /* Network filesystems do not know the flag. */
    if (errno == EINVAL && !exists(site, to) && renameat(site->parent, from, site->parent, to) == 0)
        return true;
    return path_failure("replace", site->step->path, error);
}

static struct stamp stamp_at(const struct site *site, const char *name)
{
    struct version version;
    struct error ignored;
    return version_observe(&version, site->parent, name, &ignored) ? stamp_of(&version)
                                                                   : (struct stamp){0};
}

/* Whether the step is between two versions that are no directories. The new one is at `name`. */
static bool is_replacement(const struct site *site, const char *name)
{
    return site->step->creates && site->step->before.mode && !S_ISDIR(site->step->before.mode) &&
           !S_ISDIR(stamp_at(site, name).mode);
}

/* Completes or takes back what `replace` was interrupted in. */
static bool settle(const struct site *site, struct error *error)
{
    if (!exists(site, site->new_name) || !is_replacement(site, site->new_name))
        return true;
    if (!exists(site, site->old_name))
        return !stamp_equal(stamp_at(site, site->new_name), site->step->before) ||
               move(site, site->new_name, site->old_name, error);
    return !stamp_equal(stamp_at(site, site->old_name), stamp_at(site, site->name)) ||
           unlinkat(site->parent, site->old_name, 0) == 0 ||
           path_failure("replace", site->step->path, error);
}

static bool move_over(const struct site *site, const char *from, struct error *error)
{
    return renameat(site->parent, from, site->parent, site->name) == 0 ||
           path_failure("replace", site->step->path, error);
}

/* Network filesystems cannot exchange, and a few cannot link either. */
static bool replace(const struct site *site, struct error *error)
{
    if (renameat2(site->parent, site->new_name, site->parent, site->name, RENAME_EXCHANGE) == 0)
        return move(site, site->new_name, site->old_name, error);
    if (errno != EINVAL)
        return path_failure("replace", site->step->path, error);
    return (linkat(site->parent, site->name, site->parent, site->old_name, 0) == 0 ||
            move(site, site->name, site->old_name, error)) &&
           move_over(site, site->new_name, error);
}

/* Whether all that a step would take away is still as it was when it was compared. */
static bool is_undisturbed(const struct transaction *transaction, const struct step *step)
{
    for (const struct step *part = step; part <= step + step->descendants; part++) {
        struct version now;
        struct error ignored;
        if (!version_observe(&now, transaction->root, part->path, &ignored) ||
            !stamp_equal(stamp_of(&now), part->before))
            return false;
    }
    return true;
}

static bool overtaken(const struct transaction *transaction, const struct step *step,
                      struct error *error)
{
    if (transaction->kept) {
        text_list_add(transaction->kept, step->path);
        return true;
    }
    scoped_free char *path = path_printable(step->path);
    return failure(error, "%s changed on the host meanwhile; look at the diff again", path);
}

static bool go_forward(const struct transaction *transaction, const struct site *site,
                       struct error *error)
{
    const struct step *step = site->step;
    if (site->parent < 0)
        return overtaken(transaction, step, error);
    if (!settle(site, error))
        return false;
    if (step->creates && !exists(site, site->new_name))
        return true;
    if (step->before.mode && !exists(site, site->old_name)) {
        if (!is_undisturbed(transaction, step))
            return overtaken(transaction, step, error);
        if (is_replacement(site, site->new_name))
            return replace(site, error);
        if (!move(site, site->name, site->old_name, error))
            return false;
    }
    return !step->creates || move(site, site->new_name, site->name, error) ||
           (error->code == EEXIST && overtaken(transaction, step, error));
}

static bool was_edited_since(const struct transaction *transaction, const struct step *step)
{
    for (const struct step *part = step; transaction->kept && part <= step + step->descendants;
         part++) {
        struct version now;
        struct error ignored;
        if (version_observe(&now, transaction->root, part->path, &ignored) &&
            stamp_of(&now).modified > transaction->interrupted)
            return true;
    }
    return false;
}

static bool go_back(const struct transaction *transaction, const struct site *site,
                    struct error *error)
{
    if (!settle(site, error))
        return false;
    bool placed = site->step->creates && !exists(site, site->new_name) &&
                  exists(site, site->name) &&
                  (!site->step->before.mode || exists(site, site->old_name));
    if (placed && was_edited_since(transaction, site->step))
        return overtaken(transaction, site->step, error);
    if (placed && is_replacement(site, site->name))
        return move_over(site, site->old_name, error);
    if (placed && !move(site, site->name, site->new_name, error))
        return false;
    if (!exists(site, site->old_name) || move(site, site->old_name, site->name, error))
        return true;
    /* The user has put a newer file in its place. */
    return error->code == EEXIST &&
           (!transaction->kept || overtaken(transaction, site->step, error));
}

static bool tidy(const struct transaction *transaction, const struct site *site,
                 struct error *error)
{
    scoped_free char *new = text_format("/proc/self/fd/%d/%s", site->parent, site->new_name);
    scoped_free char *old = text_format("/proc/self/fd/%d/%s", site->parent, site->old_name);
    if ((!exists(site, site->new_name) || files_remove_tree(new, error)) &&
        (!exists(site, site->old_name) || files_remove_tree(old, error)))
        return true;
    scoped_free char *path = path_printable(site->step->path);
    return failure(error, "cannot remove %s beside %s in %s; delete it by hand",
                   exists(site, site->new_name) ? site->new_name : site->old_name, path,
                   transaction->journal.workspace);
}

static bool for_each_site(const struct transaction *transaction,
                          bool (*act)(const struct transaction *, const struct site *,
                                      struct error *),
                          struct error *error)
{
    const struct apply_journal *journal = &transaction->journal;
    for (size_t index = 0; index < journal->count; index += 1 + journal->steps[index].descendants) {
        scoped(site_close) struct site site = site_open(transaction, index);
        if (!act(transaction, &site, error))
            return false;
    }
    return true;
}

/* A symbolic link cannot be opened, and goes to the device with its directory. */
static bool flush_path(int parent, const char *path)
{
    scoped_fd int fd = fs_host_open(parent, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    errno = -fd;
    return fd < 0 ? fd == -ELOOP : fsync(fd) == 0;
}

static bool flush_site(const struct transaction *transaction, const struct site *site,
                       struct error *error)
{
    const struct step *step = site->step;
    bool staging = transaction->journal.phase == PHASE_STAGING;
    bool flushed = true;
    for (const struct step *part = step; staging && flushed && part <= step + step->descendants;
         part++) {
        scoped_free char *path =
            text_format("%s%s", site->new_name, part->path + strlen(step->path));
        flushed = !part->creates || flush_path(site->parent, path);
    }
    return (flushed && (site->parent < 0 || flush_path(site->parent, ""))) ||
           path_failure("flush", step->path, error);
}

static bool flush(const struct transaction *transaction, struct error *error)
{
    if (transaction->journal.count <= FEW_STEPS) {
        if (for_each_site(transaction, flush_site, error))
            return true;
        /* What we may not read, or the filesystem cannot flush alone, is still flushed below. */
        if (error->code != EACCES && error->code != EINVAL)
            return false;
    }
    return syncfs(transaction->root) == 0 ||
           failure_errno(error, "cannot flush %s", transaction->journal.workspace);
}

/* What a phase has done must be on the device before the journal says so. */
static bool advance(struct transaction *transaction, enum apply_phase phase, struct error *error)
{
    return flush(transaction, error) && apply_journal_advance(&transaction->journal, phase, error);
}

static bool rename_all(struct transaction *transaction, struct error *error)
{
    return for_each_site(transaction, go_forward, error) &&
           advance(transaction, PHASE_APPLIED, error);
}

/* Undoes whatever is not complete, and tidies up. The journal stays if undoing fails. */
static bool conclude(struct transaction *transaction, struct error *error)
{
    const struct apply_journal *journal = &transaction->journal;
    if (journal->phase == PHASE_RENAMING && !advance(transaction, PHASE_UNDOING, error))
        return false;
    if (journal->phase == PHASE_UNDOING &&
        !(for_each_site(transaction, go_back, error) && advance(transaction, PHASE_UNDONE, error)))
        return false;
    bool tidied = for_each_site(transaction, tidy, error);
    return (tidied && journal->phase == PHASE_APPLIED) ||
           (files_remove_tree(journal->path, error) && tidied);
}

static void add_steps(struct apply_journal *journal, const struct comparison *comparison)
{
    for (size_t index = 0; index < comparison->count; index++) {
        const struct change *change = &comparison->changes[index];
        if (!change->selected)
            continue;
        struct step *step = array_append(journal->steps, journal->count);
        *step = (struct step){text_copy(change->path), stamp_of(&change->before),
                              change->after.mode != 0, 0};
        for (size_t below = 1; below <= change->descendants; below++)
            step->descendants += change[below].selected;
    }
}

static bool may_write(int root, const char *directory)
{
    return faccessat(root, directory, W_OK | X_OK, AT_EACCESS) == 0;
}

/* Whatever can be foreseen to fail should do so here, while nothing has been touched. */
static bool stage_step(const struct transaction *transaction, size_t index,
                       const struct change *change, struct error *error)
{
    scoped(site_close) struct site site = site_open(transaction, index);
    if (site.parent < 0)
        return overtaken(transaction, site.step, error);
    if (!may_write(site.parent, "."))
        return path_failure("write", change->path, error);
    for (const struct change *part = change; part <= change + change->descendants; part++) {
        if (S_ISDIR(part->before.mode) && part->descendants > 0 &&
            !may_write(transaction->root, part->path))
            return path_failure("empty", part->path, error);
    }
    return !site.step->creates || staging_create(site.parent, site.new_name, change, error);
}

static bool stage_all(const struct transaction *transaction, const struct comparison *comparison,
                      struct error *error)
{
    size_t step = 0;
    for (size_t index = 0; index < comparison->count; index++) {
        const struct change *change = &comparison->changes[index];
        if (!change->selected)
            continue;
        if (!stage_step(transaction, step, change, error))
            return false;
        step += 1 + transaction->journal.steps[step].descendants;
        index += change->descendants;
    }
    return true;
}

int transaction_lock(const char *directory, bool wait, struct error *error)
{
    if (!files_make_directories(directory, error))
        return -1;
    return files_lock(directory, O_RDONLY | O_DIRECTORY, LOCK_EX | (wait ? 0 : LOCK_NB), error);
}

static void transaction_clear(struct transaction *transaction)
{
    apply_journal_clear(&transaction->journal);
}

bool transaction_apply(const char *directory, const char *owner,
                       const struct destination *destination, const struct comparison *comparison,
                       struct error *error)
{
    scoped(transaction_clear) struct transaction transaction = {.root = destination->root};
    struct apply_journal *journal = &transaction.journal;
    journal->path = path_join(directory, FILE_JOURNAL);
    journal->workspace = text_copy(destination->path);
    journal->owner = text_copy(owner);
    io_random(&journal->token, sizeof journal->token);
    add_steps(journal, comparison);
    if (journal->count == 0)
        return true;
    if (!apply_journal_create(journal, error))
        return false;
    if (stage_all(&transaction, comparison, error) &&
        advance(&transaction, PHASE_RENAMING, error) && rename_all(&transaction, error))
        return conclude(&transaction, error) || failure_within(error, "the changes were applied");
    struct error later;
    if (conclude(&transaction, &later))
        return failure_within(error, "nothing was applied");
    error_append(error, "; and then, undoing the apply: %s", later.message);
    if (files_exist(journal->path))
        error_append(error, "; once that is mended, any `cordon` command finishes or undoes it");
    return false;
}

static bool recover_journal(const char *path, struct recovery *recovery, struct error *error)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return errno == ENOENT || failure_errno(error, "cannot examine %s", path);
    scoped(transaction_clear) struct transaction transaction = {.journal.path = text_copy(path),
                                                                .kept = &recovery->kept};
    const struct apply_journal *journal = &transaction.journal;
    if (!apply_journal_load(&transaction.journal, error))
        return false;
    scoped_fd int root = open(journal->workspace, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return errno == ENOENT || failure_errno(error, "cannot open %s", journal->workspace);
    transaction.root = root;
    transaction.interrupted = stamp_of(&(struct version){.modified = status.st_mtim}).modified;
    struct error cause;
    if (journal->phase == PHASE_RENAMING && !rename_all(&transaction, &cause))
        text_list_clear(&recovery->kept);
    if (!conclude(&transaction, error))
        return false;
    recovery->workspace = text_copy(journal->workspace);
    recovery->owner = text_copy(journal->owner);
    recovery->finished = journal->phase == PHASE_APPLIED;

    return true;
}

bool transaction_recover(const char *directory, struct recovery *recovery, struct error *error)
{
    scoped_free char *journal = path_join(directory, FILE_JOURNAL);
    if (!recover_journal(journal, recovery, error))
        return failure_within(error, "cannot recover from an interrupted apply");
    return recovery->finished || transaction_forget(directory, error);
}

bool transaction_forget(const char *directory, struct error *error)
{
    scoped_text_list struct text_list leftovers = {0};
    if (!files_list(directory, &leftovers, error))
        return false;
    for (size_t index = 0; index < leftovers.count; index++) {
        scoped_free char *path = path_join(directory, leftovers.items[index]);
        if (!files_remove_tree(path, error))
            return false;
    }
    return true;
}

void recovery_clear(struct recovery *recovery)
{
    free(recovery->workspace);
    free(recovery->owner);

    text_list_clear(&recovery->kept);
}
