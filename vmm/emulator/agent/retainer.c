#include "vmm/emulator/agent/retainer.h"

#include <fcntl.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/clock.h"
#include "vmm/base/files.h"

enum {
    /* After this a path is opened anew, as its files may have been replaced. */
    FRESH_MILLISECONDS = 30 * 1000,
    KEPT_MILLISECONDS = 5 * 60 * 1000,
};

static void release(struct retained *slot)
{
    while (slot->file_count > 0)
        close_fd(&slot->files[--slot->file_count]);
    free_pointer(&slot->path);
    slot->opened_at = 0;
}

static void add_file(struct retained *slot, int directory, const char *name)
{
    if (slot->file_count == RETAINER_FILE_LIMIT)
        return;
    slot->files[slot->file_count] = openat(directory, name, O_PATH | O_CLOEXEC);
    slot->file_count += slot->files[slot->file_count] >= 0;
}

static struct retained open_all(const char *path)
{
    struct retained opened = {.path = text_copy(path), .opened_at = clock_milliseconds()};
    scoped_directory DIR *listing =
        files_listing_of(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!listing)
        add_file(&opened, AT_FDCWD, path);
    for (const struct dirent *entry; listing && (entry = files_next_entry(listing));)
        add_file(&opened, dirfd(listing), entry->d_name);
    return opened;
}

static struct retained *choose_slot(struct retainer *retainer, const char *path)
{
    struct retained *oldest = retainer->slots;
    for (struct retained *slot = retainer->slots; slot < retainer->slots + RETAINER_LIMIT; slot++) {
        if (text_equal(slot->path, path))
            return slot;
        oldest = slot->opened_at < oldest->opened_at ? slot : oldest;
    }
    return oldest;
}

void retainer_hold(struct retainer *retainer, const char *path)
{
    struct retained *slot = choose_slot(retainer, path);
    if (text_equal(slot->path, path) && clock_milliseconds() - slot->opened_at < FRESH_MILLISECONDS)
        return;
    /* In this order, or the files would be forgotten in between. */
    const struct retained opened = open_all(path);
    release(slot);
    *slot = opened;
}

void retainer_expire(struct retainer *retainer)
{
    int64_t now = clock_milliseconds();
    for (struct retained *slot = retainer->slots; slot < retainer->slots + RETAINER_LIMIT; slot++) {
        if (slot->path && now - slot->opened_at > KEPT_MILLISECONDS)
            release(slot);
    }
}
