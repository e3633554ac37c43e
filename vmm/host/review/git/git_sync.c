#include "vmm/host/review/git/git_sync.h"

#include <string.h>

#include "vmm/base/path.h"
#include "vmm/host/reader/reader.h"
#include "vmm/host/review/git/git_follow.h"

static const struct item absent;

/* The order of delivery. Whatever names something comes after it. */
enum stage {
    STAGE_OBJECTS,
    STAGE_PACK_INDEXES,
    STAGE_REST,
    STAGE_INDEX,
    STAGE_HEAD,
    STAGE_COUNT,
};

struct steps {
    struct edits removals; /* each directory before what it holds */
    struct edits stages[STAGE_COUNT];
};

static void steps_clear(struct steps *steps)
{
    edits_clear(&steps->removals);
    for (size_t stage = 0; stage < STAGE_COUNT; stage++)
        edits_clear(&steps->stages[stage]);
}

static enum stage stage_of(const char *path)
{
    if (path_is_within(path, "objects") || path_is_within(path, "lfs"))
        return text_equal(strrchr(path, '.'), ".idx") ? STAGE_PACK_INDEXES : STAGE_OBJECTS;
    return text_equal(path, "HEAD")    ? STAGE_HEAD
           : text_equal(path, "index") ? STAGE_INDEX
                                       : STAGE_REST;
}

static bool note_step(void *context, const char *path, const struct item *old,
                      const struct item *new, struct error *error)
{
    (void)error;
    struct steps *steps = context;
    if (old->mode && (!new->mode || S_ISDIR(old->mode) != S_ISDIR(new->mode)))
        edits_add(&steps->removals, path, &absent);
    if (new->mode && !item_is_through(new) &&
        (!S_ISDIR(new->mode) || (new->size == 0 && !S_ISDIR(old->mode))))
        edits_add(&steps->stages[stage_of(path)], path, new);
    return true;
}

static void add_below(struct edits *edits, const char *directory, const struct edit *edit)
{
    scoped_free char *path = path_join(directory, edit->path);
    edits_add(edits, path, &edit->item);
}

/*
 * A delivery is refused if a file that it writes has changed since the export. So these three are
 * written together, changed or not, and a commit or checkout in between cannot split them.
 */
static void rewrite_head(const struct git_sides *sides, const struct item *new, struct steps *steps)
{
    const char *paths[] = {"index", "HEAD",
                           git_ref_target(git_refs_value(&sides->host.refs, "HEAD"))};
    for (size_t index = 0; index < ARRAY_LENGTH(paths) && paths[index]; index++) {
        const struct item before =
            git_file_find(sides->packs, &sides->guest.directory, paths[index]);
        const struct item after = git_file_find(sides->packs, new, paths[index]);
        if (S_ISREG(after.mode) && item_same(&before, &after))
            edits_add(&steps->stages[stage_of(paths[index])], paths[index], &after);
    }
}

static bool deliver(struct git_sync *sync, const struct git_sides *sides, const char *path,
                    const struct item *new, bool moves_head, struct error *error)
{
    scoped(steps_clear) struct steps steps = {0};
    if (!packs_walk_differences(sides->packs, &sides->guest.directory, new, note_step, &steps,
                                error))
        return false;
    if (moves_head)
        rewrite_head(sides, new, &steps);
    for (size_t index = steps.removals.count; index-- > 0;)
        add_below(&sync->for_guest, path, &steps.removals.items[index]);
    if (!new->mode)
        edits_add(&sync->for_guest, path, &absent);
    for (size_t stage = 0; stage < STAGE_COUNT; stage++) {
        for (size_t index = 0; index < steps.stages[stage].count; index++)
            add_below(&sync->for_guest, path, &steps.stages[stage].items[index]);
    }
    return true;
}

static void sides_clear(struct git_sides *sides)
{
    git_refs_clear(&sides->base.refs);
    git_refs_clear(&sides->guest.refs);
    git_refs_clear(&sides->host.refs);
}

static bool has_changed(const struct git_sides *sides, const char *path)
{
    const struct item base = git_file_find(sides->packs, &sides->base.directory, path);
    const struct item guest = git_file_find(sides->packs, &sides->guest.directory, path);
    return guest.mode && !item_same(&base, &guest);
}

/* Whether the guest has made something of it into which the host's files cannot go. */
static bool is_foreign(const struct git_sides *sides)
{
    const struct item *guest = &sides->guest.directory;
    return git_file_is_blocked(sides->packs, guest, "objects/pack/any") ||
           git_file_is_blocked(sides->packs, guest, "refs/any") || has_changed(sides, "reftable") ||
           has_changed(sides, "commondir") ||
           git_directory_hash_size(sides->packs, guest) !=
               git_directory_hash_size(sides->packs, &sides->base.directory);
}

/* Sets `given` to the `.git` of the next base, if that is to change. */
static bool plan_existing(struct git_sync *sync, struct git_sides *sides, const char *path,
                          struct item *given, struct error *error)
{
    const struct item *host = &sides->host.directory;
    if (is_foreign(sides)) {
        sync->has_own_work = true;
        return true;
    }
    git_refs_load(&sides->base.refs, sides->packs, &sides->base.directory);
    git_refs_load(&sides->guest.refs, sides->packs, &sides->guest.directory);
    git_refs_load(&sides->host.refs, sides->packs, host);
    bool own = git_work_is_own(sides);

    if (!host->mode || git_directory_hash_size(sides->packs, host) !=
                           git_directory_hash_size(sides->packs, &sides->base.directory)) {
        own = own || has_changed(sides, "modules") || has_changed(sides, "worktrees");
        sync->has_own_work |= own;
        if (!own)
            *given = *host;
        return own || deliver(sync, sides, path, host, false, error);
    }
    sync->has_own_work |= own;
    if (!sync->is_explicit && item_same(&sides->base.directory, host))
        return true;
    struct git_follow follow = {
        .sides = sides, .packer = sync->packer, .scratch = sync->scratch, .keeps_head = own};
    if (!git_follow_host(&follow, error))
        return false;
    *given = follow.base;
    return deliver(sync, sides, path, &follow.guest, follow.moves_head, error);
}

static bool plan_repository(struct git_sync *sync, const char *work_tree, const struct item *base,
                            const struct item *guest, const struct item *host, struct error *error)
{
    scoped_free char *path = path_join(work_tree, ".git");
    scoped(sides_clear) struct git_sides sides = {
        .packs = packer_packs(sync->packer),
        .place = {.workspace = sync->workspace, .work_tree = work_tree},
        .base.directory = S_ISDIR(base->mode) ? *base : absent,
        .guest.directory = *guest,
        .host.directory = S_ISDIR(host->mode) ? *host : absent,
    };
    struct item given = sides.base.directory;
    /* Several of git's commands move a submodule's `.git` into that of the repository above. */
    scoped_free char *located = git_directory_locate(sides.packs, &sync->guest, work_tree);
    bool is_absorbed =
        located && S_ISDIR(host->mode) &&
        (text_starts_with(located, ".git/modules/") || strstr(located, "/.git/modules/"));
    if (given.mode && located && (S_ISDIR(guest->mode) || is_absorbed)) {
        sides.guest.directory = git_file_find(sides.packs, &sync->guest, located);
        if (!plan_existing(sync, &sides, located, &given, error))
            return false;
    } else if (!sides.host.directory.mode) {
        given = absent;
    } else if (guest->mode) {
        sync->has_own_work |= S_ISDIR(guest->mode);
    } else if (!given.mode && !git_file_is_blocked(sides.packs, &sync->guest, path)) {
        given = *host;
        if (!deliver(sync, &sides, path, host, false, error))
            return false;
    }
    if ((given.mode || S_ISDIR(host->mode)) && !git_file_is_blocked(sides.packs, &sync->host, path))
        edits_add(&sync->for_base, path, &given);
    return true;
}

static bool plan_below(struct git_sync *sync, const char *path, const struct item *base,
                       const struct item *guest, const struct item *host, int depth,
                       struct error *error)
{
    struct packs *packs = packer_packs(sync->packer);
    struct listing_pair pair = {0};
    struct listing in_guest;
    if (!packs_list(packs, base, &pair.first, error) ||
        !packs_list(packs, host, &pair.second, error) ||
        !packs_list(packs, guest, &in_guest, error))
        return false;

    const struct item *old, *new;
    for (const char *name; (name = listing_pair_next(&pair, &old, &new));) {
        old = old ?: &absent;
        new = new ?: &absent;
        if ((!S_ISDIR(old->mode) && !S_ISDIR(new->mode)) ||
            (S_ISDIR(new->mode) && item_is_through(new)))
            continue;
        const struct item *own = listing_find(&in_guest, name) ?: &absent;
        if (!sync->is_explicit && item_same(old, new) && item_same(old, own))
            continue;
        scoped_free char *below = path_join(path, name);
        if (text_equal(name, ".git")
                ? !plan_repository(sync, path, old, own, new, error)
                : depth < ITEM_DEPTH_LIMIT &&
                      !plan_below(sync, below, old, own, new, depth + 1, error))
            return false;
    }
    return true;
}

bool git_sync_plan(struct git_sync *sync, struct error *error)
{
    return packer_flush(sync->packer, error) &&
           plan_below(sync, "", &sync->base, &sync->guest, &sync->host, 0, error) &&
           reader_check(packer_packs(sync->packer), error) && packer_flush(sync->packer, error);
}

void git_sync_clear(struct git_sync *sync)
{
    edits_clear(&sync->for_guest);
    edits_clear(&sync->for_base);
}
