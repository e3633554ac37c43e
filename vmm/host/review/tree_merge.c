#include "vmm/host/review/tree_merge.h"

#include "vmm/host/reader/reader.h"
#include "vmm/host/review/files/text_merge.h"
#include "vmm/host/review/git/git_refs.h"

struct merger {
    struct packer *packer;
    struct packs *packs;
    struct edits edits;
    bool overruled;
};

struct sides {
    struct item from, to, present;
};

static bool is_git_directory(const char *path)
{
    scoped_free char *parent = path_parent(path);
    const char *above = path_last_name(parent);
    return text_equal(path_last_name(path), ".git") ||
           (path_is_in_git(parent) &&
            (text_equal(above, "modules") || text_equal(above, "worktrees")));
}

/* Whether HEAD, a branch, the stash or what is staged differs. Those make sense only together. */
static bool differ_in_work(struct packs *packs, const struct item *first, const struct item *second)
{
    static const char *const files[] = {"HEAD", "refs/heads", "refs/stash", "packed-refs"};
    for (size_t index = 0; index < ARRAY_LENGTH(files); index++) {
        const struct item one = git_file_find(packs, first, files[index]);
        const struct item other = git_file_find(packs, second, files[index]);
        if (!item_same(&one, &other))
            return true;
    }
    return !git_staged_same(packs, first, second);
}

static bool merge_at(struct merger *merger, const char *path, int depth, struct sides sides,
                     struct error *error);

static struct item child_of(const struct item *directory, const struct item *listed)
{
    return listed ? *listed
                  : (struct item){
                        .flags = S_ISDIR(directory->mode) ? directory->flags & ITEM_THROUGH : 0};
}

static bool merge_children(struct merger *merger, const char *path, int depth, struct sides sides,
                           struct error *error)
{
    bool keeps_index = false;
    if (is_git_directory(path)) {
        if (differ_in_work(merger->packs, &sides.from, &sides.to) &&
            differ_in_work(merger->packs, &sides.from, &sides.present)) {
            merger->overruled |= differ_in_work(merger->packs, &sides.to, &sides.present);
            sides.from = sides.present;
        }
        keeps_index = git_staged_same(merger->packs, &sides.from, &sides.to);
    }

    struct listing_pair pair = {0};
    struct listing present;
    if (!packs_list(merger->packs, &sides.from, &pair.first, error) ||
        !packs_list(merger->packs, &sides.to, &pair.second, error) ||
        !packs_list(merger->packs, &sides.present, &present, error))
        return false;
    const struct item *from, *to;
    for (const char *name;
         depth <= ITEM_DEPTH_LIMIT && (name = listing_pair_next(&pair, &from, &to));) {
        struct sides below = {child_of(&sides.from, from), child_of(&sides.to, to),
                              child_of(&sides.present, listing_find(&present, name))};
        if (item_same(&below.from, &below.to))
            continue;
        /* Git rewrites its index whenever it looks at the files. */
        if (is_git_directory(path) && text_equal(name, "index"))
            below.from = keeps_index ? below.to : below.present;
        scoped_free char *child = path_join(path, name);
        if (!merge_at(merger, child, depth + 1, below, error))
            return false;
    }
    return true;
}

bool tree_merge_takes_text(const struct item *item)
{
    return S_ISREG(item->mode) && !(item->flags & (ITEM_THROUGH | ITEM_UNFETCHED | ITEM_DROPPED));
}

/* Replaces `sides->to` with the merged file, if there can be one. */
static bool merge_texts(struct merger *merger, const char *path, struct sides *sides, bool *clean,
                        struct error *error)
{
    const struct version from = version_of_item(merger->packs, path, &sides->from);
    const struct version to = version_of_item(merger->packs, path, &sides->to);
    const struct version present = version_of_item(merger->packs, path, &sides->present);
    struct text_merge texts = {&from,          &present,    &to,
                               MARKER_SANDBOX, MARKER_HOST, .favours_theirs = true};
    bool merged = text_merge_run(merger->packs, &texts, error);
    scoped_writer struct wire_writer contents = texts.contents;
    if (!merged || texts.impossible)
        return merged;
    *clean = !texts.overlaps;
    sides->to = (struct item){
        .mode = version_git_mode(&from) == version_git_mode(&to) ? present.mode : to.mode};
    return packer_put_bytes(merger->packer, contents.data, contents.size, &sides->to, error);
}

static bool merge_at(struct merger *merger, const char *path, int depth, struct sides sides,
                     struct error *error)
{
    if (item_same(&sides.from, &sides.to) || item_same(&sides.present, &sides.to))
        return true;
    bool in_git = path_is_in_git(path), clean = item_same(&sides.present, &sides.from);
    bool is_below_git = in_git && !text_equal(path_last_name(path), ".git");
    /* A later commit may need an object that the step brought. */
    if (!sides.to.mode && S_ISREG(sides.present.mode) && path_is_git_object(path))
        return true;
    if (S_ISDIR(sides.present.mode) && (!clean || is_below_git) &&
        (S_ISDIR(sides.to.mode) ||
         (!sides.to.mode && S_ISDIR(sides.from.mode) && (!in_git || is_below_git))))
        return merge_children(merger, path, depth, sides, error);
    /* Logs, settings and what was fetched: the later ones stay. */
    if (!clean && is_below_git && sides.present.mode)
        return true;

    if (!clean && tree_merge_takes_text(&sides.from) && tree_merge_takes_text(&sides.to) &&
        tree_merge_takes_text(&sides.present) && !merge_texts(merger, path, &sides, &clean, error))
        return false;
    merger->overruled |= !clean && !is_below_git;
    edits_add(&merger->edits, path, &sides.to);
    return true;
}

bool tree_merge_run(struct packer *packer, const struct item *from, const struct item *to,
                    struct item *target, bool *overruled, struct error *error)
{
    struct merger merger = {.packer = packer, .packs = packer_packs(packer)};
    bool merged = packer_flush(packer, error) &&
                  merge_children(&merger, "", 0, (struct sides){*from, *to, *target}, error) &&
                  reader_check(merger.packs, error) &&
                  edits_apply(&merger.edits, packer, target, error);
    edits_clear(&merger.edits);
    *overruled |= merger.overruled;
    return merged;
}
