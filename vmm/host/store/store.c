#include "vmm/host/store/store.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/io.h"
#include "vmm/host/store/file_names.h"
#include "vmm/host/store/frozen.h"
#include "vmm/shared/control/control.h"
#include "vmm/shared/layers/generation.h"
#include "vmm/shared/packs/roots.h"

void entry_release(struct entry *entry)
{
    struct error left_for_collection;
    if (entry->staged)
        files_remove_tree(entry->path, &left_for_collection);
    close_fd(&entry->lock);
    free(entry->path);
    *entry = ENTRY_EMPTY;
}

char *store_path(const struct runtime *runtime, const char *shelf, const char *name)
{
    return text_format("%s/%s%s%s", runtime->locations.home, shelf, name ? "/" : "", name ?: "");
}

char *entry_file(const struct entry *entry, const char *name)
{
    return text_format("%s/%s", entry->path, name);
}

bool store_check_name(const char *name, struct error *error)
{
    size_t length = 0;
    while (isalnum((unsigned char)name[length]) || (name[length] && strchr("._-", name[length])))
        length++;
    if (isalnum((unsigned char)name[0]) && name[length] == '\0' && length <= 63)
        return true;
    scoped_free char *printable = text_printable(name, strlen(name), false);
    if (length > 0 && name[length] == '@' && isdigit((unsigned char)name[length + 1]))
        return failure(error,
                       "'%.80s' is not a valid name here; to use that checkpoint, fork it or roll "
                       "back to it first",
                       printable);
    return failure(error,
                   "'%.80s' is not a valid name; use up to 63 letters, digits, '.', '-' and '_', "
                   "starting with a letter or digit",
                   printable);
}

char *store_invent_name(void)
{
    static const char *const trees[] = {
        "alder", "ash",   "aspen", "beech", "birch", "cedar", "elm",   "fir",
        "hazel", "holly", "larch", "maple", "oak",   "pine",  "rowan", "yew",
    };
    uint32_t random;
    io_random(&random, sizeof random);
    return text_format("%s-%06x", trees[random % ARRAY_LENGTH(trees)], random >> 8);
}

char *store_invent_long_name(void)
{
    scoped_free char *name = store_invent_name();
    scoped_free char *more = store_invent_identifier();
    return text_format("%s%s", name, more);
}

char *store_invent_identifier(void)
{
    uint64_t random;
    io_random(&random, sizeof random);
    return text_format("%016" PRIx64, random);
}

bool entry_lock(struct entry *entry, const char *path, int operation, struct error *error)
{
    for (;;) {
        scoped_fd int lock = files_lock(path, O_RDONLY | O_DIRECTORY, operation, error);
        if (lock < 0)
            return false;
        /* Whoever held it may have moved it. */
        struct stat locked, named;
        if (fstat(lock, &locked) < 0 || stat(path, &named) < 0)
            return failure_errno(error, "cannot lock %s", path);
        if (locked.st_ino == named.st_ino) {
            *entry = (struct entry){.path = text_copy(path), .lock = take_fd(&lock)};
            return true;
        }
    }
}

static char *invent_staging_path(const struct runtime *runtime)
{
    scoped_free char *identifier = store_invent_identifier();
    return store_path(runtime, SHELF_STAGING, identifier);
}

bool entry_stage(struct entry *entry, const struct runtime *runtime, struct error *error)
{
    do {
        scoped_free char *path = invent_staging_path(runtime);
        if (!files_make_directories(path, error))
            return false;
        if (entry_lock(entry, path, LOCK_EX, error)) {
            entry->staged = true;
            return true;
        }
    } while (error->code == ENOENT); /* it was collected in the instant before we locked it */
    return false;
}

bool entry_sync(const struct entry *entry, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    if (!files_list(entry->path, &names, error))
        return false;
    for (size_t index = 0; index < names.count; index++) {
        scoped_free char *path = entry_file(entry, names.items[index]);
        struct stat status;
        if (lstat(path, &status) == 0 && S_ISREG(status.st_mode) && !files_sync(path, error))
            return false;
    }
    return files_sync(entry->path, error);
}

static bool move(struct entry *entry, const char *shelf_path, const char *path, struct error *error)
{
    if (!files_make_directories(shelf_path, error))
        return false;
    /* An entry is never empty, so this cannot replace one. */
    if (rename(entry->path, path) < 0) {
        errno = errno == ENOTEMPTY ? EEXIST : errno;
        if (errno == EXDEV)
            return refusal(error, EXDEV,
                           "cannot move %s, which is a mount of its own or part of a container's "
                           "image; copy the state directory to one writable filesystem, and set "
                           "CORDON_HOME to the copy",
                           entry->path);
        return failure_errno(error, "cannot create %s", path);
    }
    text_replace(&entry->path, path);
    return true;
}

bool entry_publish_in(struct entry *entry, const char *directory, const char *name,
                      struct error *error)
{
    scoped_free char *path = text_format("%s/%s", directory, name);
    if (!move(entry, directory, path, error))
        return false;
    entry->staged = false;
    return true;
}

bool entry_publish(struct entry *entry, const struct runtime *runtime, const char *shelf,
                   const char *name, struct error *error)
{
    scoped_free char *shelf_path = store_path(runtime, shelf, NULL);
    return entry_publish_in(entry, shelf_path, name, error);
}

bool entry_withdraw(struct entry *entry, const struct runtime *runtime, struct error *error)
{
    scoped_free char *shelf_path = store_path(runtime, SHELF_STAGING, NULL);
    scoped_free char *path = invent_staging_path(runtime);
    if (!move(entry, shelf_path, path, error))
        return false;
    entry->staged = true;
    return true;
}

bool entry_exchange(struct entry *first, struct entry *second, struct error *error)
{
    if (renameat2(AT_FDCWD, first->path, AT_FDCWD, second->path, RENAME_EXCHANGE) < 0)
        return failure_errno(error, "cannot exchange %s and %s", first->path, second->path);
    int lock = first->lock;
    first->lock = second->lock;
    second->lock = lock;
    return true;
}

bool store_list_saved(const char *directory, struct text_list *names, uint32_t *saved,
                      struct error *error)
{
    bool listed = files_list(directory, names, error);
    generation_newest(names, KIND_MACHINE, saved);
    return listed;
}

static bool belongs_to_machine(const char *name, uint32_t saved)
{
    uint32_t generation;
    if (!generation_parse(name, NULL, &generation))
        return text_equal(name, FILE_KERNEL) || text_equal(name, FILE_IMAGE) ||
               text_equal(name, FILE_FROZEN) || text_equal(name, FILE_WORKING_SET) ||
               text_equal(name, FILE_UNFLUSHED) || text_equal(name, FILE_PASSING) ||
               roots_own_file(name);
    return generation_is_layer(name) ? generation <= saved : generation == saved;
}

bool entry_link_machine(const struct entry *target, const char *source, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    uint32_t saved;
    if (!files_list(source, &names, error))
        return false;
    if (!generation_newest(&names, KIND_MACHINE, &saved))
        return failure(error, "%s holds no saved machine", source);
    scoped_fd int origin = open(source, O_PATH | O_DIRECTORY | O_CLOEXEC);
    scoped_fd int destination = open(target->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (origin < 0 || destination < 0)
        return failure_errno(error, "cannot link the files of %s", source);
    for (size_t index = 0; index < names.count; index++) {
        const char *name = names.items[index];
        if (belongs_to_machine(name, saved) && linkat(origin, name, destination, name, 0) < 0)
            return failure_errno(error, "cannot link %s/%s", source, name);
        /* These go on changing, so each machine needs its own. */
        if (!text_equal(name, FILE_BASELINE) && !text_equal(name, FILE_MOVED))
            continue;
        scoped_free char *from = text_format("%s/%s", source, name);
        scoped_free char *to = entry_file(target, name);
        if (!store_copy_file(from, to, error))
            return false;
    }
    return true;
}

bool entry_link_disks(const struct entry *target, const char *source, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    if (!files_list(source, &names, error))
        return false;
    for (size_t index = 0; index < names.count; index++) {
        const char *name = names.items[index];
        scoped_free char *from = text_format("%s/%s", source, name);
        scoped_free char *to = entry_file(target, name);
        uint32_t generation;
        bool needed = generation_parse(name, KIND_ROOT_DISK, &generation) ||
                      generation_parse(name, KIND_BRANCH_DISK, &generation) ||
                      text_equal(name, FILE_KERNEL) || text_equal(name, FILE_IMAGE);
        if (needed && link(from, to) < 0 && errno != EEXIST)
            return failure_errno(error, "cannot link %s", from);
    }
    return true;
}

bool store_is_due(const struct runtime *runtime, const char *name, int seconds)
{
    scoped_free char *stamp = store_path(runtime, name, NULL);
    struct stat status;
    if (stat(stamp, &status) == 0 && llabs(time(NULL) - status.st_mtime) < seconds)
        return false;
    scoped_fd int fd = open(stamp, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    return fd >= 0 && futimens(fd, NULL) == 0;
}

bool store_copy_file(const char *source, const char *target, struct error *error)
{
    scoped_fd int input = open(source, O_RDONLY | O_CLOEXEC);
    if (input < 0)
        return failure_errno(error, "cannot open %s", source);
    scoped_fd int output = open(target, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return (output >= 0 && files_copy_contents(input, output)) ||
           failure_errno(error, "cannot copy %s to %s", source, target);
}

bool store_list(const struct runtime *runtime, const char *shelf, struct text_list *names,
                struct error *error)
{
    scoped_free char *path = store_path(runtime, shelf, NULL);
    return files_list(path, names, error);
}

bool store_lock(struct entry *entry, const struct runtime *runtime, const char *shelf,
                const char *name, int operation, struct error *error)
{
    scoped_free char *path = store_path(runtime, shelf, name);
    return entry_lock(entry, path, operation, error);
}

bool store_remove(const struct runtime *runtime, const char *shelf, const char *name, int operation)
{
    scoped_entry struct entry entry = ENTRY_EMPTY;
    struct error busy_or_gone;
    return store_lock(&entry, runtime, shelf, name, operation, &busy_or_gone) &&
           entry_withdraw(&entry, runtime, &busy_or_gone);
}
