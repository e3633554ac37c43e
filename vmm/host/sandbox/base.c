#include "vmm/host/sandbox/base.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "vmm/base/process.h"
#include "vmm/host/policy/resolve.h"
#include "vmm/host/reader/reader.h"
#include "vmm/host/sandbox/share_rules.h"
#include "vmm/shared/packs/edits.h"
#include "vmm/shared/packs/holdings.h"

#define FILE_READERS "base.readers"

enum {
    WAIT_MICROSECONDS = 5000
};

bool base_attach(struct base *base, const struct entry *entry, struct error *error)
{
    scoped_free char *readers = entry_file(entry, FILE_READERS);
    base->packs = packs_open(entry->path, error);
    if (!base->packs)
        return false;
    base->packer = packer_create(base->packs);
    /* Today's files count, so that whoever is refused a diff can accept the risk and try again. */
    uint32_t demands;
    policy_read_jail_demands(&demands, &(struct error){0});
    reader_require(base->packs, demands & JAIL_ACCEPT_WEAK);
    base->readers = files_lock(readers, O_RDONLY | O_CREAT, LOCK_SH, error);
    return base->readers >= 0;
}

bool base_open(struct base *base, const struct sandbox *sandbox, struct error *error)
{
    return base_open_in(base, sandbox, &sandbox->entry, error);
}

bool base_open_in(struct base *base, const struct sandbox *sandbox, const struct entry *entry,
                  struct error *error)
{
    if (!base_attach(base, entry, error))
        return false;
    /* The layers of an emulated sandbox are those of another host. */
    uint32_t binding = sandbox->accelerator == ACCELERATOR_KVM ? UINT32_MAX : JAIL_ACCEPT_WEAK;
    reader_require(base->packs, sandbox->specification.jail.required & binding);
    while (!roots_read(base->packs, FILE_BASE, &base->roots, error)) {
        if (error->code != ENOENT || !sandbox->transient || !process_is_alive(sandbox->owner) ||
            sandbox_state(sandbox) != SANDBOX_RUNNING)
            return false;
        usleep(WAIT_MICROSECONDS);
    }
    return base->roots.lower.mode ||
           failure(error, "the project of %s could not be pinned; create another", sandbox->name);
}

bool base_has_readers(const struct entry *entry)
{
    scoped_free char *path = entry_file(entry, FILE_READERS);
    struct error error;
    scoped_fd int readers = files_lock(path, O_RDONLY, LOCK_EX | LOCK_NB, &error);
    return readers < 0 && error.code != ENOENT;
}

bool base_read_roots(const struct sandbox *sandbox, struct roots *roots, struct error *error)
{
    scoped(packs_cleanup) struct packs *packs = packs_open(sandbox->entry.path, error);
    return packs && roots_read(packs, FILE_BASE, roots, error);
}

void base_close(struct base *base)
{
    packer_cleanup(&base->packer);
    packs_cleanup(&base->packs);
    close_fd(&base->readers);
    *base = BASE_CLOSED;
}

bool base_write(struct base *base, enum durability durability, struct error *error)
{
    return packer_flush(base->packer, error) &&
           roots_write(base->packs, &base->roots, durability, error);
}

static bool hold_roots(struct pack_holdings *holdings, struct packs *packs,
                       const struct roots *roots)
{
    const struct item *all[] = {&roots->lower,      &roots->base,    &roots->guest,
                                &roots->shown,      &roots->host,    &roots->next_base,
                                &roots->next_shown, &roots->applying};
    struct error damage;
    for (size_t index = 0; index < ARRAY_LENGTH(all); index++) {
        bool repeated = false;
        for (size_t earlier = 0; earlier < index; earlier++)
            repeated |= all[earlier]->pack == all[index]->pack &&
                        all[earlier]->offset == all[index]->offset;
        if (!repeated && !pack_holdings_add(holdings, packs, all[index], &damage))
            return false;
    }
    return true;
}

void base_prune(struct base *base)
{
    scoped_pack_holdings struct pack_holdings holdings = {0};
    struct roots recorded, saved = {0};
    struct error error;
    /* What is in memory may not be recorded, and the caller may still read it. */
    if (flock(base->readers, LOCK_EX | LOCK_NB) == 0 &&
        roots_read(base->packs, FILE_BASE, &recorded, &error) &&
        (roots_read(base->packs, FILE_SAVED_BASE, &saved, &error) || error.code == ENOENT) &&
        hold_roots(&holdings, base->packs, &recorded) &&
        hold_roots(&holdings, base->packs, &saved) &&
        (memcmp(&recorded, &base->roots, sizeof recorded) == 0 ||
         hold_roots(&holdings, base->packs, &base->roots)))
        pack_holdings_prune(&holdings, base->packs);
    /* A conversion that fails gives the lock up. Nobody else can be pruning. */
    flock(base->readers, LOCK_SH | LOCK_NB);

    /* Its open packs may just have been deleted. */
    packer_destroy(base->packer);
    base->packer = packer_create(base->packs);
}

struct denial {
    struct path_rules *rules;
    struct packer *packer;
    struct edits edits;
};

static void denial_clear(struct denial *denial)
{
    path_rules_cleanup(&denial->rules);
    edits_clear(&denial->edits);
}

static bool is_permitted(void *context, const char *path)
{
    return !path_rules_match(((struct denial *)context)->rules, PATH_RULE_DENY, path);
}

static bool copy_difference(void *context, const char *path, const struct item *lower,
                            const struct item *base, struct error *error)
{
    struct denial *denial = context;
    struct item item = *base;
    if (!is_permitted(denial, path) || (S_ISDIR(lower->mode) && S_ISDIR(base->mode) &&
                                        item_is_through(lower) == item_is_through(base)))
        return true;
    if (S_ISDIR(item.mode))
        item = (struct item){.mode = item.mode, .modified = item.modified, .flags = item.flags};
    if (!pack_copy_tree(denial->packer, packer_packs(denial->packer), NULL, NULL, &item, error))
        return false;
    edits_add(&denial->edits, path, &item);
    return true;
}

bool base_withhold_denied(const struct sandbox *sandbox, struct error *error)
{
    scoped_base struct base base = BASE_CLOSED;
    scoped(denial_clear) struct denial denial = {0};
    scoped_path_rule_lists struct path_rule_lists lists = {0};
    const struct specification *specification = &sandbox->specification;
    if (!base_open(&base, sandbox, error) ||
        !share_rules_for_reading(specification, specification->workspace, &lists, error) ||
        !(denial.rules = path_rules_create(&lists, error)))
        return false;

    path_rules_locate(denial.rules, AT_FDCWD, specification->workspace);

    /* Packs hold dead files too, so it is not enough that no tree lists a denied one. */
    const struct roots old = base.roots;
    denial.packer = base.packer;
    base.roots = (struct roots){
        .lower = old.lower,
        .filled = old.filled,
        .flags = old.flags & (ROOTS_STALE | ROOTS_IMPORTED | ROOTS_CUT_SHORT | ROOTS_SCREENED)};
    if (!pack_copy_tree(base.packer, base.packs, is_permitted, &denial, &base.roots.lower, error) ||
        !packs_walk_differences(base.packs, &old.lower, &old.base, copy_difference, &denial, error))
        return false;
    base.roots.base = base.roots.lower;
    if (!edits_apply(&denial.edits, base.packer, &base.roots.base, error) ||
        !base_write(&base, DURABILITY_POWER, error))
        return false;
    base_prune(&base);
    return true;
}

static bool replace_by_link(const struct entry *entry, const char *from, const char *to,
                            struct error *error)
{
    scoped_free char *source = entry_file(entry, from);
    scoped_free char *target = entry_file(entry, to);
    scoped_free char *temporary = text_format("%s.new-linked", target);
    unlink(temporary);
    if (link(source, temporary) < 0)
        return errno == ENOENT || failure_errno(error, "cannot link %s", source);
    bool replaced =
        rename(temporary, target) == 0 || failure_errno(error, "cannot write %s", target);
    /* A rename between two names of one file does nothing. */
    unlink(temporary);
    return replaced;
}

bool base_mark_saved(const struct entry *entry, struct error *error)
{
    return replace_by_link(entry, FILE_BASE, FILE_SAVED_BASE, error);
}

bool base_return_to_saved(const struct entry *entry, struct error *error)
{
    return replace_by_link(entry, FILE_SAVED_BASE, FILE_BASE, error);
}

bool base_give_saved(const struct entry *entry, const struct entry *copy, struct error *error)
{
    return (unlinkat(copy->lock, FILE_BASE, 0) < 0 && errno == ENOENT) ||
           linkat(entry->lock, FILE_SAVED_BASE, copy->lock, FILE_BASE, 0) == 0 ||
           failure_errno(error, "cannot link the base in %s", entry->path);
}
