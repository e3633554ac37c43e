#include "vmm/review/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "vmm/base/files.h"

enum {
    CREATED_SIZE_LIMIT = 1 << 30
};

static bool is_private(const struct destination *destination, dev_t device, ino_t inode)
{
    for (size_t index = 0; index < destination->private_count; index++) {
        const struct stat *file = &destination->private_files[index];
        if (file->st_dev == device && file->st_ino == inode)
            return true;
    }
    return false;
}

static bool lies_in_private_directory(const struct destination *destination)
{
    scoped_free char *path = text_copy(destination->path);
    for (char *end = strchr(path, '\0'); end; end = strrchr(path, '/')) {
        *end = '\0';
        struct stat status;
        if (stat(path, &status) == 0 && is_private(destination, status.st_dev, status.st_ino))
            return true;
    }
    return false;
}

static bool open_directory(const char *path, int *fd, struct error *error)
{
    *fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return *fd >= 0 || failure_errno(error, "cannot open the workspace %s", path);
}

static int by_path(const void *first, const void *second)
{
    return path_compare(*(char *const *)first, *(char *const *)second);
}

static bool load_created(struct destination *destination, struct error *error)
{
    scoped_writer struct wire_writer bytes = {0};
    if (!files_read(destination->created_path, CREATED_SIZE_LIMIT, &bytes, error))
        return error->code == ENOENT;
    struct wire_reader reader = wire_reader_of(bytes.data, bytes.size);
    struct text_list *created = &destination->created;
    wire_get_text_list(&reader, created);
    if (created->count > 0)
        qsort(created->items, created->count, sizeof *created->items, by_path);
    return true;
}

bool destination_note_created(const struct destination *destination, const struct text_list *paths,
                              struct error *error)
{
    if (destination->frozen < 0 || paths->count == 0)
        return true;
    scoped_text_list struct text_list all = {0};
    text_list_extend(&all, &destination->created);
    text_list_extend(&all, paths);
    scoped_writer struct wire_writer bytes = {0};
    wire_put_text_list(&bytes, &all);
    return files_replace(destination->created_path, bytes.data, bytes.size, DURABILITY_PROCESS,
                         error);
}

struct destination *destination_open(const struct destination_description *description,
                                     struct error *error)
{
    scoped(destination_cleanup) struct destination *destination = allocate(1, sizeof *destination);
    *destination =
        (struct destination){.path = text_copy(description->path), .root = -1, .frozen = -1};
    destination->created_path = text_copy(description->created_path);
    for (size_t index = 0; index < description->private_paths->count; index++) {
        struct stat status;
        if (stat(description->private_paths->items[index], &status) == 0)
            *array_append(destination->private_files, destination->private_count) = status;
    }
    if (lies_in_private_directory(destination)) {
        error_set(error, "%s is among Cordon's own files, which no sandbox may change",
                  destination->path);
        return NULL;
    }
    if (!open_directory(destination->path, &destination->root, error) ||
        (description->frozen_path &&
         !open_directory(description->frozen_path, &destination->frozen, error)) ||
        !load_created(destination, error) ||
        !(destination->baseline = baseline_load(description->baseline_path, error)) ||
        !(destination->rules = path_rules_create(description->rules, error)))
        return NULL;
    return take_pointer(&destination);
}

void destination_destroy(struct destination *destination)
{
    close_fd(&destination->root);
    close_fd(&destination->frozen);
    if (destination->baseline)
        baseline_destroy(destination->baseline);
    if (destination->rules)
        path_rules_destroy(destination->rules);
    text_list_clear(&destination->created);
    free(destination->created_path);
    free(destination->private_files);
    free(destination->path);
    free(destination);
}

bool destination_is_private(const struct destination *destination, const struct version *host)
{
    return host->mode && is_private(destination, host->device, host->inode);
}

/* For a path with no record: what the frozen copy holds, or else nothing. */
static bool observe_frozen(const struct destination *destination, const char *path,
                           struct version *frozen, struct error *error)
{
    *frozen = version_absent(path);
    return destination->frozen < 0 || version_observe(frozen, destination->frozen, path, error);
}

bool destination_was_seen(const struct destination *destination, const char *path, bool *seen,
                          struct error *error)
{
    const struct baseline_record *record = baseline_find(destination->baseline, path);
    struct version frozen = {0};
    if (!record && !observe_frozen(destination, path, &frozen, error))
        return false;
    *seen = record ? record->mode : frozen.mode;
    return true;
}

/* Copying up keeps a file's size and time, and writing to it does not. */
static bool looks_unwritten(const struct baseline_record *record, const struct version *version)
{
    struct version recorded = {.mode = record->mode};
    return version_git_mode(&recorded) == version_git_mode(version) &&
           record->size == version->size && record->modified.tv_sec == version->modified.tv_sec &&
           record->modified.tv_nsec == version->modified.tv_nsec;
}

bool destination_is_original(const struct destination *destination, const struct version *guest,
                             const struct version *host, bool *original, struct error *error)
{
    const struct baseline_record *record = baseline_find(destination->baseline, guest->path);
    if (!record) {
        struct version frozen;
        return observe_frozen(destination, guest->path, &frozen, error) &&
               version_compare(&frozen, guest, original, error);
    }
    /* Times can be set, so they are believed only once the host no longer has the contents. */
    *original = S_ISDIR(guest->mode)
                    ? S_ISDIR(record->mode)
                    : looks_unwritten(record, guest) && !looks_unwritten(record, host);
    return true;
}

bool destination_has_moved(const struct destination *destination, const struct version *host,
                           bool *moved, struct error *error)
{
    const struct baseline_record *record = baseline_find(destination->baseline, host->path);
    if (!record) {
        struct version frozen;
        bool equal = false;
        bool compared = observe_frozen(destination, host->path, &frozen, error) &&
                        version_compare(&frozen, host, &equal, error);
        *moved = !equal;
        return compared;
    }
    struct baseline_record now;
    if (!baseline_observe(destination->root, host->path, &now, error))
        return false;
    *moved = !(S_ISDIR(record->mode) && S_ISDIR(now.mode)) &&
             baseline_compare(record, &now) != BASELINE_UNCHANGED;
    return true;
}
