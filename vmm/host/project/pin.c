/*
 * Starting git costs more than walking a small project. So what an earlier pin found about a
 * directory, ignored or not, is believed until something that could change the answer is seen.
 */
#include "vmm/host/project/pin.h"

#include "vmm/base/clock.h"
#include "vmm/base/path.h"
#include "vmm/host/project/git_pin.h"
#include "vmm/host/project/ignores.h"
#include "vmm/shared/paths/host.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>

enum {
    /* A project that never stands still, for logs that grow in it, is taken after both. */
    LEAST_WALKS = 3,
    LEAST_MILLISECONDS = 2000,
};

struct walk {
    struct pinner pinner;
    struct ignores *ignores;
    bool asks_again;           /* believes nothing of the earlier pin about what is ignored */
    bool rules_changed;        /* a `.gitignore` is not as that pin has it */
    struct text_list believed; /* the directories that were taken for ignored without asking */
};

static void walk_close(struct walk *walk)
{
    pinner_close(&walk->pinner);
    ignores_cleanup(&walk->ignores);
    text_list_clear(&walk->believed);
}

static struct item through(mode_t mode)
{
    return (struct item){.mode = S_ISDIR(mode) ? S_IFDIR | 0755 : S_IFREG | 0644,
                         .flags = ITEM_THROUGH};
}

static bool is_ignored(struct walk *walk, const char *path, const struct item *previous)
{
    if (walk->pinner.request->whole)
        return false;
    if (walk->asks_again || !previous || !S_ISDIR(previous->mode))
        return ignores_match(walk->ignores, path, true);
    if (item_is_through(previous))
        text_list_add(&walk->believed, path);
    return item_is_through(previous);
}

/* What cannot be pinned is left for the guest to meet, if it ever does. */
static bool give_up(const struct walk *walk, mode_t mode, struct item *item, struct error *error)
{
    if (error->code != EACCES && error->code != ENAMETOOLONG)
        return false;
    if (walk->pinner.request->whole) {
        error_append(error, "; leave it out with --deny-path");
        return false;
    }
    *item = through(mode);
    return true;
}

static bool pin_directory(struct walk *walk, int directory, const char *path, int depth,
                          const struct item *previous, struct item *item, struct error *error);

static bool enter(struct walk *walk, const struct pinner_leaf *place, int depth,
                  const struct item *previous, struct item *item, struct error *error)
{
    errno = ENAMETOOLONG;
    bool too_deep = depth >= ITEM_DEPTH_LIMIT || strlen(place->path) >= PATH_MAX - NAME_MAX - 2;
    scoped_fd int directory = too_deep ? -1
                                       : openat(place->parent, place->name,
                                                O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (directory < 0 && fs_host_is_missing(-errno)) {
        walk->pinner.unsettled = true;
        return true;
    }
    if (directory < 0)
        return path_failure("read", place->path, error) || give_up(walk, S_IFDIR, item, error);

    if (place->status.st_dev != walk->pinner.device && fs_host_is_procfs(directory))
        return true;
    return pin_directory(walk, directory, place->path, depth + 1, previous, item, error);
}

/* Examines it again, as it may have been written just before. */
static void announce_linked_file(const struct pin_request *request, struct pinner_leaf *place)
{
    if (!request->entering || !S_ISREG(place->status.st_mode) || place->status.st_nlink < 2)
        return;
    scoped_fd int fd = openat(place->parent, place->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return;
    request->entering(request->context, fd);
    struct stat now;
    if (fstat(fd, &now) == 0 && now.st_ino == place->status.st_ino && S_ISREG(now.st_mode))
        place->status = now;
}

static bool pin_entry(struct walk *walk, struct pinner_leaf *place, int depth,
                      const struct item *previous, struct item *item, struct error *error)
{
    struct pinner *pinner = &walk->pinner;
    const struct stat *status = &place->status;
    *item = (struct item){0};
    if (fstatat(place->parent, place->name, &place->status, AT_SYMLINK_NOFOLLOW) < 0) {
        pinner->unsettled |= errno == ENOENT;
        return errno == ENOENT || path_failure("examine", place->path, error) ||
               give_up(walk, S_IFREG, item, error);
    }
    if (!pinner_admits(pinner, place->path, status))
        return true;
    announce_linked_file(pinner->request, place);

    if (text_equal(place->name, ".git") && !pinner->request->verbatim) {
        scoped_free char *work_tree = path_parent(place->path);
        bool taken;
        if (!git_pin(pinner, work_tree, previous, item, &taken, error))
            return false;
        if (taken)
            return true;
    }

    if (S_ISDIR(status->st_mode) ? is_ignored(walk, place->path, previous)
                                 : !pinner->request->whole && status->st_size > PIN_FILE_LIMIT) {
        *item = through(status->st_mode);
        return true;
    }
    if (S_ISDIR(status->st_mode))
        return enter(walk, place, depth, previous, item, error);
    return pinner_take_leaf(pinner, place, previous, item, error) ||
           give_up(walk, S_IFREG, item, error);
}

static bool pin_directory(struct walk *walk, int directory, const char *path, int depth,
                          const struct item *previous, struct item *item, struct error *error)
{
    struct packer *packer = walk->pinner.packer;
    scoped_text_list struct text_list names = {0};
    scoped_draft struct draft draft = {0};
    struct listing before = {0};
    if ((previous && !packs_list(packer_packs(packer), previous, &before, error)) ||
        !pinner_list(&walk->pinner, directory, path, item, &names, error))
        return false;

    for (size_t index = 0; index < names.count; index++) {
        const char *name = names.items[index];
        scoped_free char *below = path_join(path, name);
        struct pinner_leaf place = {.parent = directory, .name = name, .path = below};
        const struct item *earlier = listing_find(&before, name);
        struct item child;
        if (!pin_entry(walk, &place, depth, earlier, &child, error))
            return false;
        if (child.mode)
            draft_add(&draft, name, &child);
        walk->rules_changed |= before.count > 0 && text_equal(name, ".gitignore") &&
                               !(earlier && item_same(earlier, &child));
    }
    return packer_put_directory(packer, &draft, previous, item, error);
}

/* A file may have become tracked, or a rule outside any `.gitignore` may have changed. */
static bool was_misled(struct walk *walk)
{
    for (size_t index = 0; index < walk->believed.count; index++) {
        if (!ignores_match(walk->ignores, walk->believed.items[index], true))
            return true;
    }
    return walk->rules_changed && !walk->pinner.request->whole;
}

/* A walk from the root would have stopped at a hidden directory on the way. */
static bool is_hidden(struct pinner *pinner, const char *directory)
{
    struct stat status;
    scoped_free char *above = path_parent(directory);
    return *directory && ((fs_host_status(pinner->root, directory, &status) == 0 &&
                           !pinner_admits(pinner, directory, &status)) ||
                          is_hidden(pinner, above));
}

static bool walk_once(struct walk *walk, const char *path, struct item *item, struct error *error)
{
    struct pinner *pinner = &walk->pinner;
    const struct item previous = *item;
    pinner->started = clock_nanoseconds(CLOCK_REALTIME_COARSE);
    pinner->unsettled = pinner->busy = false;
    pinner->files = 0;
    text_list_clear(&walk->believed);
    ignores_cleanup(&walk->ignores);
    walk->ignores = ignores_open(pinner->request->directory);
    if (!*path)
        return pin_directory(walk, pinner->root, "", 0, &previous, item, error);

    scoped_free char *above = path_parent(path);
    scoped_fd int parent = fs_host_open(pinner->root, above, O_RDONLY | O_DIRECTORY);
    struct pinner_leaf place = {.parent = parent, .name = path_last_name(path), .path = path};
    *item = (struct item){0};
    errno = -parent;
    if (parent < 0)
        return fs_host_is_missing(parent) || path_failure("read", above, error);
    return is_hidden(pinner, above) ||
           pin_entry(walk, &place, path_depth(path), &previous, item, error);
}

static bool count_file(void *count, const char *path, const struct item *before,
                       const struct item *after, struct error *error)
{
    (void)path, (void)error;
    *(size_t *)count += !S_ISDIR(before->mode) || !S_ISDIR(after->mode);
    return *(size_t *)count <= 1;
}

/* If all else stood still for two walks, the second shows the instant when that one file was read.
 */
static bool differ_in_one_file_at_most(struct packs *packs, const struct item *first,
                                       const struct item *second)
{
    size_t count = 0;
    struct error more;
    return packs_walk_differences(packs, first, second, count_file, &count, &more);
}

bool pin_path(struct packer *packer, const struct pin_request *request, const char *path,
              struct item *item, struct error *error)
{
    scoped(walk_close) struct walk walk = {0};
    if (!pinner_open(&walk.pinner, packer, request, error))
        return false;
    packer_share_with(packer, item);

    int64_t deadline = clock_milliseconds() + LEAST_MILLISECONDS;
    for (int walks = 1;; walks++) {
        const struct item previous = *item;
        if (!walk_once(&walk, path, item, error) || !packer_flush(packer, error))
            return false;
        bool changed = !item_same(&previous, item);
        if (changed && !walk.asks_again && was_misled(&walk))
            walk.asks_again = true;
        else if (!walk.pinner.unsettled ||
                 (walks > 1 && !walk.pinner.busy &&
                  differ_in_one_file_at_most(packer_packs(packer), &previous, item)) ||
                 (walks >= LEAST_WALKS && clock_milliseconds() > deadline))
            return true;
    }
}

bool pin_project(struct packer *packer, const struct pin_request *request, struct item *root,
                 struct error *error)
{
    return pin_path(packer, request, "", root, error);
}
