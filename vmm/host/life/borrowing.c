#include "vmm/host/life/borrowing.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/host/branch/host_watch.h"
#include "vmm/host/history/budget.h"
#include "vmm/host/launch/launching.h"
#include "vmm/host/sandbox/base.h"
#include "vmm/host/sandbox/instance.h"
#include "vmm/host/sandbox/proxy.h"
#include "vmm/host/saves/saving.h"
#include "vmm/host/store/file_names.h"

static bool stays_with_monitor(const char *path)
{
    static const char *const paths[] = {FILE_CONTROL_SOCKET, FILE_VSOCK_SOCKET, FILE_MONITOR_LOCK,
                                        FILE_RUNNING,        FILE_JAIL,         FILE_REACH};
    for (size_t index = 0; index < ARRAY_LENGTH(paths); index++) {
        if (text_equal(path, paths[index]))
            return true;
    }
    return false;
}

/* Paths in a sandbox's directory. The baseline is in neither list. */
struct contents {
    struct text_list directories, files;
    off_t baseline_size; /* -1 if there is none */
};

static void contents_clear(struct contents *contents)
{
    text_list_clear(&contents->directories);
    text_list_clear(&contents->files);
}

/* With `name` NULL it lists the top, and one level below. Anything deeper is a failure. */
static bool list_contents(struct contents *contents, int top, const char *name)
{
    scoped_directory DIR *listing =
        files_listing_of(openat(top, name ?: ".", O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    for (const struct dirent *found; listing && (found = files_next_entry(listing));) {
        scoped_free char *path =
            name ? text_format("%s/%s", name, found->d_name) : text_copy(found->d_name);
        if (found->d_type == DT_UNKNOWN || (found->d_type == DT_DIR && name) ||
            (found->d_type == DT_DIR && !list_contents(contents, top, path)))
            return false;
        if (!stays_with_monitor(path) && !text_equal(path, FILE_BASELINE))
            text_list_take(found->d_type == DT_DIR ? &contents->directories : &contents->files,
                           take_pointer(&path));
    }
    return listing && errno == 0;
}

/* The jail holds the baseline's very file, so that is overwritten, which nobody else may notice. */
static bool can_rewrite_baseline(const struct entry *entry, off_t *size)
{
    struct stat status = {.st_size = -1};
    bool exists = fstatat(entry->lock, FILE_BASELINE, &status, AT_SYMLINK_NOFOLLOW) == 0;
    *size = status.st_size;
    return exists ? status.st_nlink == 1 : errno == ENOENT;
}

static bool copy_baseline(const struct entry *twin, const struct entry *original, off_t size)
{
    scoped_free char *from = entry_file(original, FILE_BASELINE);
    scoped_free char *to = entry_file(twin, FILE_BASELINE);
    struct error ignored;
    return size < 0 ||
           (store_copy_file(from, to, &ignored) && (size == 0 || files_sync(to, &ignored)));
}

static bool make_twin(struct entry *twin, const struct sandbox *sandbox,
                      const struct contents *contents)
{
    struct error ignored;
    if (!entry_stage(twin, sandbox->runtime, &ignored) ||
        !copy_baseline(twin, &sandbox->entry, contents->baseline_size))
        return false;
    for (size_t index = 0; index < contents->directories.count; index++) {
        if (mkdirat(twin->lock, contents->directories.items[index], 0700) < 0)
            return false;
    }
    for (size_t index = 0; index < contents->files.count; index++) {
        const char *path = contents->files.items[index];
        if (!(sandbox->settled && text_equal(path, FILE_UNSETTLED)) &&
            linkat(sandbox->entry.lock, path, twin->lock, path, 0) < 0)
            return false;
    }
    if (mknodat(twin->lock, FILE_PUT_AWAY, S_IFREG | 0600, 0) < 0 && errno != EEXIST)
        return false;
    for (size_t index = 0; index < contents->directories.count; index++) {
        scoped_free char *path = entry_file(twin, contents->directories.items[index]);
        if (!files_sync(path, &ignored))
            return false;
    }
    return fsync(twin->lock) == 0;
}

/* The exchange must reach the device first, or a power cut could bring the empty directory back. */
static bool empty(const struct sandbox *replacement, const struct contents *contents)
{
    const struct entry *entry = &replacement->entry;
    scoped_free char *shelf = store_path(replacement->runtime, SHELF_SANDBOXES, NULL);
    scoped_free char *baseline = entry_file(entry, FILE_BASELINE);
    struct error ignored;
    bool emptied =
        files_sync(shelf, &ignored) && (contents->baseline_size < 0 || truncate(baseline, 0) == 0);
    for (size_t index = 0; emptied && index < contents->files.count; index++)
        emptied = unlinkat(entry->lock, contents->files.items[index], 0) == 0;
    for (size_t index = 0; emptied && index < contents->directories.count; index++) {
        const char *name = contents->directories.items[index];
        emptied =
            text_equal(name, DIRECTORY_LIVE) || unlinkat(entry->lock, name, AT_REMOVEDIR) == 0;
    }
    return emptied;
}

/*
 * Whoever has the base open may go on reading packs from the directory, without its lock. On a disk
 * that is nearly full, the sandbox should not stop before its replacement is known to run.
 */
static bool suits(const struct sandbox *replacement, const struct sandbox *sandbox,
                  const struct entry *source)
{
    return !sandbox->transient && replacement->deadline == sandbox->deadline &&
           budget_has_room(sandbox) &&
           replacement->specification.pinned == sandbox->specification.pinned &&
           files_are_one(sandbox->entry.lock, source->lock, FILE_KERNEL) &&
           can_rewrite_baseline(&sandbox->entry, &(off_t){0}) &&
           !base_has_readers(&sandbox->entry) && launching_has_same_reach(sandbox, replacement);
}

bool borrowing_take_monitor(struct sandbox *replacement, struct sandbox *sandbox,
                            const struct entry *source)
{
    scoped_fd int control =
        suits(replacement, sandbox, source) ? saving_hold_for_refill(sandbox) : -1;
    if (control < 0)
        return false;
    scoped(contents_clear) struct contents contents = {0};
    scoped_entry struct entry twin = ENTRY_EMPTY;
    struct error ignored;
    host_watch_end(sandbox);
    if (!can_rewrite_baseline(&sandbox->entry, &contents.baseline_size) ||
        !list_contents(&contents, sandbox->entry.lock, NULL) ||
        !make_twin(&twin, sandbox, &contents) ||
        !control_call(control, CONTROL_VACATE, NULL, NULL, &ignored) ||
        !entry_exchange(&sandbox->entry, &twin, &ignored))
        return false;

    close_fd(&sandbox->guest_stream);
    replacement->entry = twin;
    twin = ENTRY_EMPTY;
    replacement->lifeline = take_fd(&control);
    proxy_stop(replacement);
    if (!empty(replacement, &contents)) {
        instance_stop(replacement);
        entry_release(&replacement->entry);
    }
    return true;
}
