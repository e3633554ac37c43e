#include "guest-init/branch/steps.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/path.h"
#include "vmm/shared/protocol/changes.h"

enum {
    SPARE_BLOCKS = 16,
    NAMES_PER_BLOCK = 8, /* of the longest, in a directory's half-filled block */
};

/* The steps by path, and in their own order for one path. */
struct index {
    const struct steps *steps;
    size_t *order;
};

void steps_clear(struct steps *steps)
{
    for (size_t index = 0; index < steps->count; index++)
        free(steps->items[index].path);
    free_pointer(&steps->items);
    steps->count = 0;
}

char *steps_staged_name(size_t index)
{
    return text_format("%zu", index);
}

static int compare_steps(const void *first, const void *second, void *items)
{
    size_t left = *(const size_t *)first, right = *(const size_t *)second;
    const struct step *steps = items;
    return path_compare(steps[left].path, steps[right].path) ?: (left > right) - (left < right);
}

/* The first step for `path`, if that comes before `limit`. */
static const struct step *find_earlier(const struct index *index, const char *path,
                                       const struct step *limit)
{
    const struct step *items = index->steps->items;
    size_t low = 0;
    for (size_t high = index->steps->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (path_compare(items[index->order[middle]].path, path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    const struct step *found = low < index->steps->count ? &items[index->order[low]] : limit;
    return found < limit && text_equal(found->path, path) ? found : NULL;
}

static bool is_absent(void)
{
    return errno == ENOENT || errno == ENOTDIR || errno == ELOOP;
}

/* What is not there has the mode 0. */
static bool examine(int root, const char *path, struct stat *status, struct error *error)
{
    *status = (struct stat){0};
    scoped_fd int fd = files_open_beneath(root, path, O_PATH | O_NOFOLLOW);
    return (fd < 0 ? is_absent() : fstat(fd, status) == 0) || path_failure("examine", path, error);
}

static bool interfered(const char *path, const char *how, struct error *error)
{
    scoped_free char *printable = path_printable(path);
    return refusal(error, EAGAIN, "%s %s", printable, how);
}

static bool in_the_way(const char *path, struct error *error)
{
    return interfered(path, "is in the way in the sandbox; move it and try again", error);
}

/* A file can replace a directory only if the steps before it leave nothing there. */
static bool check_emptied(const struct index *index, const struct step *step, const char *path,
                          struct error *error)
{
    int fd = files_open_beneath(index->steps->merged, path, O_RDONLY | O_DIRECTORY);
    scoped_directory DIR *directory = files_listing_of(fd);
    if (!directory)
        return is_absent() || path_failure("examine", path, error);
    for (const struct dirent *entry; (entry = files_next_entry(directory));) {
        scoped_free char *child = path_join(path, entry->d_name);
        const struct step *earlier = find_earlier(index, child, step);
        if (!earlier || earlier->kind != DELIVERY_REMOVAL)
            return in_the_way(child, error);
        if (!check_emptied(index, earlier, child, error))
            return false;
    }
    return true;
}

/* Skips the directories that `previous` lies in too, and counts those that need room. */
static bool check_parents(const struct index *index, const struct step *step, const char *previous,
                          size_t *missing, struct error *error)
{
    for (const char *end = step->path; (end = strchr(end, '/')); end++) {
        size_t length = end - step->path;
        if (strncmp(step->path, previous, length + 1) == 0)
            continue;
        scoped_free char *parent = text_format("%.*s", (int)length, step->path);
        struct stat status;
        if (!examine(index->steps->upper, parent, &status, error))
            return false;
        *missing += !S_ISDIR(status.st_mode);
        if (!examine(index->steps->merged, parent, &status, error))
            return false;
        if (status.st_mode && !S_ISDIR(status.st_mode) && step->kind != DELIVERY_REMOVAL &&
            !find_earlier(index, parent, step))
            return in_the_way(parent, error);
    }
    return true;
}

static bool check_stamp(const struct steps *steps, const struct step *step, struct error *error)
{
    struct stat status;
    bool as_expected;
    if (step->expected == DELIVERY_LOWER_STAMP) {
        /* A whiteout opens, and one in place of a directory gives ENOTDIR. */
        scoped_fd int fd = files_open_beneath(steps->upper, step->path, O_PATH | O_NOFOLLOW);
        as_expected = fd < 0 && errno == ENOENT;
    } else if (examine(steps->upper, step->path, &status, error)) {
        as_expected = changes_stamp(&status) == step->expected;
    } else {
        return false;
    }
    return as_expected ||
           interfered(step->path, "changed in the sandbox meanwhile; try again", error);
}

static bool check_step(const struct index *index, const struct step *step, struct error *error)
{
    struct stat status;
    if (step->expected != DELIVERY_ANY_STAMP && !find_earlier(index, step->path, step) &&
        !check_stamp(index->steps, step, error))
        return false;
    bool replaces = step->kind == DELIVERY_FILE || step->kind == DELIVERY_SYMLINK;
    return examine(index->steps->merged, step->path, &status, error) &&
           (!replaces || !S_ISDIR(status.st_mode) || check_emptied(index, step, step->path, error));
}

static bool check_room(const struct steps *steps, size_t inodes, struct error *error)
{
    struct statvfs disk;
    if (fstatvfs(steps->upper, &disk) < 0)
        return failure_errno(error, "cannot measure the branch's disk");
    errno = ENOSPC;
    return (disk.f_favail > inodes &&
            disk.f_bavail >= inodes + steps->count / NAMES_PER_BLOCK + SPARE_BLOCKS) ||
           failure_errno(error, "cannot write to the branch");
}

bool steps_check(const struct steps *steps, struct error *error)
{
    scoped_free size_t *order = allocate(steps->count + 1, sizeof *order);
    for (size_t position = 0; position < steps->count; position++)
        order[position] = position;
    qsort_r(order, steps->count, sizeof *order, compare_steps, steps->items);
    const struct index index = {steps, order};
    const char *previous = "";
    size_t directories = 0;
    for (size_t position = 0; position < steps->count; position++) {
        const struct step *step = &steps->items[position];
        if (!check_parents(&index, step, previous, &directories, error) ||
            !check_step(&index, step, error))
            return false;
        directories += step->kind == DELIVERY_DIRECTORY;
        /* A removal does not mind what is in its way, so it vouches only for another removal. */
        bool vouches = step->kind != DELIVERY_REMOVAL ||
                       (position + 1 < steps->count && step[1].kind == DELIVERY_REMOVAL);
        previous = vouches ? step->path : "";
    }
    return check_room(steps, directories, error);
}

static bool make_directory(const struct steps *steps, int parent, const char *name, mode_t mode)
{
    return mkdirat(parent, name, mode) == 0 &&
           fchownat(parent, name, steps->user, steps->group, AT_SYMLINK_NOFOLLOW) == 0;
}

static int open_parent(const struct steps *steps, const char *path, bool make)
{
    scoped_free char *parent = path_parent(path);
    int fd = files_open_beneath(steps->merged, parent[0] ? parent : ".", O_PATH | O_DIRECTORY);
    if (fd >= 0 || errno != ENOENT || !make || !parent[0])
        return fd;
    scoped_fd int above = open_parent(steps, parent, true);
    return above >= 0 && make_directory(steps, above, path_last_name(parent), 0755)
               ? files_open_beneath(above, path_last_name(parent), O_PATH | O_DIRECTORY)
               : -1;
}

static bool remove_entry(int parent, const char *name)
{
    return unlinkat(parent, name, 0) == 0 || errno == ENOENT ||
           (errno == EISDIR && (unlinkat(parent, name, AT_REMOVEDIR) == 0 || errno == ENOTEMPTY));
}

static bool provide_directory(const struct steps *steps, int parent, const struct step *step)
{
    const char *name = path_last_name(step->path);
    struct stat status;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode))
        return true;
    return remove_entry(parent, name) && make_directory(steps, parent, name, step->permissions);
}

static bool put_in_place(struct steps *steps, size_t index, int staged, int shown, int parent)
{
    struct step *step = &steps->items[index];
    const char *name = path_last_name(step->path);
    scoped_free char *source = steps_staged_name(index);
    /* Renaming dates the file, so its stamp is known only afterwards. */
    scoped_fd int file = openat(staged, source, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    bool renamed = renameat(shown, source, parent, name) == 0 ||
                   (errno == EISDIR && unlinkat(parent, name, AT_REMOVEDIR) == 0 &&
                    renameat(shown, source, parent, name) == 0);
    struct stat status;
    if (!renamed || fstat(file, &status) < 0)
        return false;
    step->stamp = changes_stamp(&status);
    steps->latest = status.st_ctim;
    return true;
}

static bool put_anchor(const struct step *step, size_t index, int shown, int parent)
{
    scoped_free char *source = steps_staged_name(index);
    return renameat2(shown, source, parent, path_last_name(step->path), RENAME_NOREPLACE) == 0 ||
           errno == EEXIST;
}

bool steps_carry_out(struct steps *steps, int staged, int shown, struct error *error)
{
    for (size_t index = 0; index < steps->count; index++) {
        const struct step *step = &steps->items[index];
        bool removal = step->kind == DELIVERY_REMOVAL;
        scoped_fd int parent = open_parent(steps, step->path, !removal);
        bool done = parent < 0 ? removal && is_absent()
                    : removal  ? remove_entry(parent, path_last_name(step->path))
                    : step->kind == DELIVERY_ANCHOR ? put_anchor(step, index, shown, parent)
                    : step->kind == DELIVERY_DIRECTORY
                        ? provide_directory(steps, parent, step)
                        : put_in_place(steps, index, staged, shown, parent);
        if (!done)
            return path_failure(removal ? "remove" : "write", step->path, error);
    }
    return true;
}
