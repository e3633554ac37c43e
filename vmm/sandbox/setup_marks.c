/* Every start compares all the marks, so each costs it one system call and no allocation. */
#include "vmm/sandbox/setup_marks.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "devices/fs/host.h"
#include "vmm/base/files.h"
#include "vmm/base/path.h"
#include "vmm/guest/protocol.h"
#include "vmm/sandbox/base.h"
#include "vmm/snapshot/checksum.h"

/* A u32 count, then for each a u64 fingerprint and the path as text. */
#define FILE_MARKS "marks"

enum {
    SIZE_LIMIT = 2 * INIT_OUTLINE_BYTE_LIMIT + 16 * INIT_OUTLINE_PATH_LIMIT
};

/* A directory's entries have marks of their own, where they matter. */
static uint64_t fingerprint(const struct item *item)
{
    const uint64_t facts[] = {item_git_mode(item->mode), item->size, item->modified};
    return checksum_bytes(facts, S_ISDIR(item->mode) ? sizeof facts[0] : sizeof facts, 0);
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
    return fs_host_check_name(name) == 0 &&
                   fstatat(observer->directory, name, &status, AT_SYMLINK_NOFOLLOW) == 0
               ? item_of_status(&status)
               : (struct item){0};
}

bool setup_marks_write(const struct entry *setup, const struct sandbox *sandbox,
                       const struct text_list *paths, struct error *error)
{
    const char *workspace = sandbox->specification.workspace;
    scoped(observer_close) struct observer observer = observer_open(workspace);
    if (paths->count > 0 && observer.root < 0)
        return failure_errno(error, "cannot open the workspace %s", workspace);
    scoped_base struct base base = BASE_CLOSED;
    if (sandbox->specification.pinned && !base_open(&base, sandbox, error))
        return false;

    scoped_writer struct wire_writer marks = {0};
    wire_put_u32(&marks, paths->count);
    for (size_t index = 0; index < paths->count; index++) {
        const char *path = paths->items[index];
        /* As the guest saw it, so that an edit made during the set-up counts as a change. */
        struct item seen = {.flags = ITEM_THROUGH};
        if (base.packs && !packs_find(base.packs, &base.roots.lower, path, &seen, error))
            return false;
        if (!seen.mode || item_is_through(&seen) || path_is_in_git(path))
            seen = observe(&observer, path);
        wire_put_u64(&marks, fingerprint(&seen));
        wire_put_text(&marks, path);
    }
    scoped_free char *file = entry_file(setup, FILE_MARKS);
    return files_replace(file, marks.data, marks.size, DURABILITY_PROCESS, error);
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
    for (uint32_t count = wire_get_u32(&marks); count > 0; count--) {
        uint64_t then = wire_get_u64(&marks);
        const char *path = wire_get_text(&marks);
        if (marks.failed)
            return false;
        const struct item now = observe(&observer, path);
        if (fingerprint(&now) != then) {
            *change = path_printable(path);
            return false;
        }
    }
    return wire_finished(&marks);
}
