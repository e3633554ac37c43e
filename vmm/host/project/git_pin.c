/*
 * One walk lays the host's directories over one another: a linked worktree's own, the common one
 * and the alternates. Git adds an object before anything names it, and packs a reference or an
 * object before it removes the loose one. So reading in the same order finds all that is needed,
 * unless packs are replaced meanwhile, and then the walk is repeated.
 */
#include "vmm/host/project/git_pin.h"

#include "vmm/base/clock.h"
#include "vmm/base/path.h"
#include "vmm/host/project/git_layout.h"
#include "vmm/host/project/git_reftable.h"
#include "vmm/host/project/git_sources.h"
#include "vmm/host/project/paths.h"
#include "vmm/shared/packs/git_index.h"
#include "vmm/shared/paths/host.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    ATTEMPT_LIMIT = 32,
    LOCK_SECONDS = 3, /* an older lock is stale, or waits for a person */
    PAUSE_MICROSECONDS = 10000,
    STAGE_COUNT = 3,
};

struct walk {
    struct pinner *pinner;
    struct git_place place;
    char *path;       /* of `.git`, for the guest */
    bool is_in_place; /* the host has it at that path too */
    bool has_reftable;
    int64_t started;
    bool repacked;
};

static void walk_close(struct walk *walk)
{
    git_place_clear(&walk->place);
    free_pointer(&walk->path);
}

/* The part of a guest's path that follows `.git`. */
static const char *inner(const struct walk *walk, const char *path)
{
    return paths_below(path, walk->path);
}

static int stage_of(const char *path)
{
    if (text_equal(path, "objects") || text_equal(path, "lfs"))
        return 2;
    return text_equal(path, "packed-refs") || text_equal(path, "shallow");
}

static bool is_too_deep(const char *path)
{
    return path_depth(path) >= ITEM_DEPTH_LIMIT || strlen(path) >= PATH_MAX - NAME_MAX - 2;
}

static bool is_wanted(const struct walk *walk, const struct git_source *source,
                      const struct pinner_leaf *leaf, const char *alias)
{
    const char *path = inner(walk, leaf->path);
    bool is_directory = S_ISDIR(leaf->status.st_mode);
    if (!git_layout_keeps(path, is_directory) ||
        (walk->has_reftable && git_reftable_replaces(path)) ||
        (source->role == GIT_SOURCE_OWN && !git_layout_is_own(path, is_directory)) ||
        (source->role == GIT_SOURCE_COMMON && !git_layout_is_common(path)) ||
        (S_ISLNK(leaf->status.st_mode) && leaf->is_object) ||
        (is_directory && is_too_deep(leaf->path)))
        return false;
    return pinner_admits(walk->pinner, leaf->path, &leaf->status) &&
           !(alias && path_rules_match(walk->pinner->request->rules, PATH_RULE_DENY, alias));
}

/* Makes an index or a configuration, as it was just stored, fit for the guest. */
static bool adapt(struct walk *walk, bool is_index, struct item *item, struct error *error)
{
    struct packer *packer = walk->pinner->packer;
    scoped_writer struct wire_writer bytes = {0};
    if (!packer_flush(packer, error) || !packs_load(packer_packs(packer), item, &bytes, error))
        return false;

    bool changed;
    if (!is_index) {
        changed = git_layout_adapt_config((char *)bytes.data, walk->pinner->request->directory);
        bytes.size = strlen((char *)bytes.data);
    } else if (git_place_flatten_index(walk->place.own, &bytes, &changed)) {
        item->flags |= ITEM_GIT_INDEX;
    }
    if (!changed)
        return true;
    item->inode = 0;
    return packer_put_bytes(packer, bytes.data, bytes.size, item, error);
}

static bool pin_file(struct walk *walk, const struct pinner_leaf *leaf, const struct item *previous,
                     struct item *item, struct error *error)
{
    const char *path = inner(walk, leaf->path);
    const struct item now = item_of_status(&leaf->status);
    bool is_index = text_equal(path, "index");
    bool adapts = S_ISREG(now.mode) &&
                  now.size <= (is_index ? GIT_INDEX_SIZE_LIMIT : PIN_FILE_LIMIT) &&
                  (is_index || text_equal(path, "config") || text_equal(path, "config.worktree"));
    if (adapts && previous && !previous->inode && !(previous->flags & ITEM_RACY) &&
        previous->changed == now.changed && previous->modified == now.modified) {
        *item = *previous;
        return true;
    }
    /* It is some other program's, such as git-annex's. */
    if (now.size > PIN_FILE_LIMIT && walk->is_in_place && !walk->pinner->request->whole &&
        !is_index && !git_layout_is_common(path)) {
        *item = (struct item){.mode = S_IFREG | 0644, .flags = ITEM_THROUGH};
        return true;
    }

    if (!pinner_take_leaf(walk->pinner, leaf, previous, item, error)) {
        *item = (struct item){0};
        return error->code == EACCES;
    }
    walk->repacked |= !item->mode && leaf->is_object;
    if (!adapts || !S_ISREG(item->mode) || item->size > GIT_INDEX_SIZE_LIMIT)
        return true;
    bool is_adapted = previous && item_matches_status(previous, &leaf->status) &&
                      (!is_index || previous->flags & ITEM_GIT_INDEX);
    return is_adapted || adapt(walk, is_index, item, error);
}

static bool pin_directory(struct walk *walk, const struct git_sources *sources, const char *path,
                          const struct item *previous, struct item *item, struct error *error);

static bool pin_entry(struct walk *walk, const struct git_sources *sources, const char *path,
                      const struct item *previous, struct item *item, struct error *error)
{
    scoped_git_sources struct git_sources below = {0};
    struct pinner_leaf leaf = {.name = path_last_name(path),
                               .path = path,
                               .is_object = git_layout_is_in_objects(inner(walk, path))};
    bool gone = true;
    for (const struct git_source *source = sources->items; source < sources->items + sources->count;
         source++) {
        leaf.parent = source->fd;
        if (fstatat(source->fd, leaf.name, &leaf.status, AT_SYMLINK_NOFOLLOW) < 0) {
            gone &= errno == ENOENT;
            continue;
        }
        gone = false;
        scoped_free char *alias = source->alias ? path_join(source->alias, leaf.name) : NULL;
        if (!is_wanted(walk, source, &leaf, alias))
            continue;
        if (!S_ISDIR(leaf.status.st_mode) && below.count == 0)
            return pin_file(walk, &leaf, previous, item, error);
        int fd = fs_host_open(source->fd, leaf.name, O_RDONLY | O_DIRECTORY);
        if (fd >= 0)
            git_sources_add(&below, fd, source->role, alias);
        else if (fd == -ENOENT)
            gone = true;
        else if (fd != -EACCES && !fs_host_is_missing(fd))
            return path_failure("read", path, error);
    }
    walk->pinner->unsettled |= gone;
    walk->repacked |= gone && leaf.is_object;
    if (below.count == 0)
        return true;
    if (text_equal(inner(walk, path), "objects"))
        git_sources_add_alternates(&below, walk->pinner, &walk->place);
    return pin_directory(walk, &below, path, previous, item, error);
}

/* The attributes are those of the first source. */
static bool list_sources(struct walk *walk, const struct git_sources *sources, const char *path,
                         struct item *item, struct text_list *names, struct error *error)
{
    for (size_t index = sources->count; index-- > 0;) {
        if (!pinner_list(walk->pinner, sources->items[index].fd, path, item, names, error))
            return false;
        walk->repacked |= text_equal(inner(walk, path), "objects/pack") &&
                          walk->pinner->unsettled && item->changed >= walk->started;
    }
    return true;
}

static bool gather(struct walk *walk, const struct git_sources *sources, const char *path,
                   const struct item *previous, struct item *item, struct edits *children,
                   struct error *error)
{
    scoped_text_list struct text_list names = {0};
    struct listing before = {0};
    if ((previous && !packs_list(packer_packs(walk->pinner->packer), previous, &before, error)) ||
        !list_sources(walk, sources, path, item, &names, error))
        return false;
    bool is_top = !*inner(walk, path);
    for (int stage = 0; stage < (is_top ? STAGE_COUNT : 1); stage++) {
        for (size_t index = 0; index < names.count; index++) {
            const char *name = names.items[index];
            if ((is_top && stage_of(name) != stage) ||
                (index > 0 && text_equal(name, names.items[index - 1])))
                continue;
            scoped_free char *below = path_join(path, name);
            struct item child = {0};
            if (!pin_entry(walk, sources, below, listing_find(&before, name), &child, error))
                return false;
            /* Another work tree's repository may be made of the same files. */
            if (!walk->is_in_place || sources->count > 1)
                child.flags |= ITEM_SHARED_INODE;
            if (child.mode)
                edits_add(children, name, &child);
        }
    }
    return true;
}

static int by_name(const void *first, const void *second)
{
    return strcmp(((const struct edit *)first)->path, ((const struct edit *)second)->path);
}

static bool put_directory(struct walk *walk, struct edits *children, const struct item *previous,
                          struct item *item, struct error *error)
{
    scoped_draft struct draft draft = {0};
    if (children->count > 0)
        qsort(children->items, children->count, sizeof *children->items, by_name);
    for (size_t index = 0; index < children->count; index++)
        draft_add(&draft, children->items[index].path, &children->items[index].item);
    return packer_put_directory(walk->pinner->packer, &draft, previous, item, error);
}

static bool pin_directory(struct walk *walk, const struct git_sources *sources, const char *path,
                          const struct item *previous, struct item *item, struct error *error)
{
    scoped_edits struct edits children = {0};
    return gather(walk, sources, path, previous, item, &children, error) &&
           put_directory(walk, &children, previous, item, error);
}

/* Git replaces the list of tables with every change, which gives their directory a new time. */
static bool examine_reftables(struct walk *walk, const struct git_sources *sources,
                              int64_t *changed, struct error *error)
{
    for (size_t index = 0; index < sources->count; index++) {
        scoped_fd int fd =
            fs_host_open(sources->items[index].fd, "reftable", O_RDONLY | O_DIRECTORY);
        scoped_text_list struct text_list names = {0};
        struct item tables;
        if (fd < 0)
            continue;
        if (!pinner_list(walk->pinner, fd, walk->path, &tables, &names, error))
            return false;
        walk->has_reftable |= text_list_contains(&names, "tables.list");
        *changed = MAX(*changed, tables.changed);
    }
    return true;
}

/* Leaves `item` absent if the references cannot be had. */
static bool pin_once(struct walk *walk, const struct git_sources *sources,
                     const struct item *previous, struct item *item, struct error *error)
{
    scoped_edits struct edits children = {0};
    int64_t changed = 0;
    *item = (struct item){0};
    walk->started = clock_nanoseconds(CLOCK_REALTIME_COARSE);
    walk->repacked = walk->has_reftable = false;
    if (!examine_reftables(walk, sources, &changed, error) ||
        (walk->has_reftable && !git_reftable_convert(walk->pinner, &walk->place, walk->path,
                                                     changed, previous, &children, error)))
        return false;
    if (walk->has_reftable && children.count == 0)
        return true;
    return gather(walk, sources, walk->path, previous, item, &children, error) &&
           put_directory(walk, &children, previous, item, error);
}

static bool is_locked(const struct git_sources *sources)
{
    struct stat status;
    return fstatat(sources->items[0].fd, "index.lock", &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           llabs(time(NULL) - status.st_mtime) < LOCK_SECONDS;
}

/* git-new-workdir and the like make these links, which would lead nowhere once they were moved. */
static bool has_real_objects(const struct git_sources *sources)
{
    struct stat status;
    return fs_host_status(sources->items[sources->count - 1].fd, "objects", &status) == 0 &&
           S_ISDIR(status.st_mode);
}

bool git_pin(struct pinner *pinner, const char *path, const struct item *previous,
             struct item *item, bool *taken, struct error *error)
{
    const char *workspace = pinner->request->directory;
    scoped_free char *work_tree = *path ? paths_join(workspace, path) : text_copy(workspace);
    scoped(walk_close) struct walk walk = {.pinner = pinner, .path = path_join(path, ".git")};
    scoped_git_sources struct git_sources sources = {0};
    *taken = false;
    if (is_too_deep(walk.path) || !git_place_find(work_tree, &walk.place) ||
        !git_place_is_proven(&walk.place, work_tree, workspace) ||
        !git_sources_open(&sources, pinner, &walk.place) || !has_real_objects(&sources))
        return true;
    walk.is_in_place = text_equal(paths_below(walk.place.common, workspace), walk.path);

    if (is_locked(&sources)) {
        pinner->unsettled = pinner->busy = true;
        usleep(PAUSE_MICROSECONDS);
    }
    struct item earlier = previous ? *previous : (struct item){0};
    for (int attempt = 1;; attempt++) {
        if (!pin_once(&walk, &sources, &earlier, item, error))
            return false;
        *taken = item->mode != 0;
        if (!*taken || !walk.repacked || attempt == ATTEMPT_LIMIT)
            return true;
        earlier = *item;
        if (!packer_flush(pinner->packer, error))
            return false;
    }
}
