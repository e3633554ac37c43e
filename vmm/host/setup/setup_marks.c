/* Every start compares all the marks, so each costs it one system call and no allocation. */
#include "vmm/host/setup/setup_marks.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "vmm/base/checksum.h"
#include "vmm/base/files.h"
#include "vmm/base/path.h"
#include "vmm/host/sandbox/base.h"
#include "vmm/shared/paths/host.h"
#include "vmm/shared/protocol/protocol.h"

/* For each, a u64 fingerprint and the path as text. A slash at its end stands for the listing. */
#define FILE_MARKS "marks"

enum {
    SIZE_LIMIT = 2 * INIT_OUTLINE_BYTE_LIMIT + 16 * INIT_OUTLINE_PATH_LIMIT
};

/* A directory's entries have marks of their own, where they matter. */
static uint64_t fingerprint(const char *path, const struct item *item)
{
    const uint64_t facts[] = {item_git_mode(item->mode), item->size, item->modified};
    bool only_type = S_ISDIR(item->mode) && path_last_name(path)[0];
    return checksum_bytes(facts, only_type ? sizeof facts[0] : sizeof facts, 0);
}

/* The entries of a directory come together, so the last one stays open. */
struct observer {
    int root, directory;
    char *directory_path;
};

static struct observer observer_open(const char *workspace)
{
    int root = workspace ? open(workspace, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    return (struct observer){.root = root, .directory = -1};
}

static void observer_close(struct observer *observer)
{
    close_fd(&observer->root);
    close_fd(&observer->directory);
    free(observer->directory_path);
}

/* What cannot be examined is absent. */
static struct item observe(struct observer *observer, const char *path)
{
    const char *name = path_last_name(path);
    const char *known = observer->directory_path;
    size_t length = name - path;
    if (!known || strlen(known) != length || memcmp(known, path, length) != 0) {
        close_fd(&observer->directory);
        free(observer->directory_path);
        observer->directory_path = text_format("%.*s", (int)length, path);
        observer->directory = files_open_beneath(
            observer->root, length ? observer->directory_path : ".", O_PATH | O_DIRECTORY);
    }
    struct stat status;
    return (!name[0] || fs_host_check_name(name) == 0) &&
                   fstatat(observer->directory, name, &status,
                           AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0
               ? item_of_status(&status)
               : (struct item){0};
}

struct marker {
    struct observer observer;
    struct base base;
    struct wire_writer marks;
};

static void marker_close(struct marker *marker)
{
    observer_close(&marker->observer);
    base_close(&marker->base);
    wire_writer_clear(&marker->marks);
}

static bool is_pinned(const char *path, const struct item *seen)
{
    return seen->mode && !item_is_through(seen) && !path_is_in_git(path);
}

/* As the guest saw it, so that an edit made during the set-up counts as a change. */
static bool mark(struct marker *marker, const char *path, const struct item *seen,
                 struct error *error)
{
    const struct item item = is_pinned(path, seen) ? *seen : observe(&marker->observer, path);
    wire_put_u64(&marker->marks, fingerprint(path, &item));
    wire_put_text(&marker->marks, path);
    return marker->marks.size <= SIZE_LIMIT ||
           failure(error, "it covers too many of the project's files; have git ignore them");
}

/* What git ignores is left out: each side builds its own node_modules. */
static bool mark_below(struct marker *marker, const char *path, const struct item *directory,
                       struct error *error)
{
    if (!S_ISDIR(directory->mode) || !is_pinned(path, directory))
        return true;
    scoped_free char *with_slash = text_format("%s/", path);
    struct listing listing;
    if (!mark(marker, with_slash, &(struct item){0}, error) ||
        !packs_list(marker->base.packs, directory, &listing, error))
        return false;
    for (size_t index = 0; index < listing.count; index++) {
        scoped_free char *below = path_join(path, listing_name(&listing, index));
        const struct item *child = &listing.children[index].item;
        if (!mark(marker, below, child, error) || !mark_below(marker, below, child, error))
            return false;
    }
    return true;
}

static bool mark_covered(struct marker *marker, const char *covered, struct error *error)
{
    const struct base *base = &marker->base;
    bool is_contents = !path_last_name(covered)[0];
    scoped_free char *path = is_contents ? path_parent(covered) : text_copy(covered);
    struct item seen = {0};
    if (base->packs && !packs_find(base->packs, &base->roots.lower, path, &seen, error))
        return false;
    return is_contents ? mark_below(marker, path, &seen, error) : mark(marker, path, &seen, error);
}

bool setup_marks_write(const struct entry *setup, const struct sandbox *sandbox,
                       const struct text_list *paths, struct error *error)
{
    const char *workspace = sandbox->specification.workspace;
    scoped(marker_close) struct marker marker = {observer_open(workspace), .base = BASE_CLOSED};
    if (paths->count > 0 && marker.observer.root < 0)
        return failure_errno(error, "cannot open the workspace %s", workspace);
    if (sandbox->specification.pinned && !base_open(&marker.base, sandbox, error))
        return false;
    for (size_t index = 0; index < paths->count; index++) {
        if (!mark_covered(&marker, paths->items[index], error))
            return false;
    }
    scoped_free char *file = entry_file(setup, FILE_MARKS);
    return files_replace(file, marker.marks.data, marker.marks.size, DURABILITY_PROCESS, error);
}

bool setup_marks_hold(const struct entry *setup, const char *workspace, char **change)
{
    scoped_free char *file = entry_file(setup, FILE_MARKS);
    scoped_writer struct wire_writer contents = {0};
    struct error counts_as_out_of_date;
    if (!files_read(file, SIZE_LIMIT, &contents, &counts_as_out_of_date))
        return false;

    scoped(observer_close) struct observer observer = observer_open(workspace);
    struct wire_reader marks = wire_reader_of(contents.data, contents.size);
    while (marks.size > 0) {
        uint64_t then = wire_get_u64(&marks);
        const char *path = wire_get_text(&marks);
        if (marks.failed)
            return false;
        const struct item now = observe(&observer, path);
        if (fingerprint(path, &now) != then) {
            *change = path_printable(path);
            return false;
        }
    }
    return true;
}
