#include "vmm/review/shown.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/sandbox/branch.h"

#define FILE_CHANGES "shown"
#define FILE_PATHS "shown-paths"

enum {
    PATHS_SIZE_LIMIT = 1 << 30
};

void shown_drop_spool(const char *directory)
{
    scoped_free char *path = path_join(directory, FILE_REVIEW_SPOOL);
    unlink(path);
}

int shown_open_spool(const char *directory, struct error *error)
{
    if (!files_make_directories(directory, error))
        return -1;
    shown_drop_spool(directory);
    scoped_free char *path = path_join(directory, FILE_REVIEW_SPOOL);
    int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        error_set_errno(error, "cannot create %s", path);
    return fd;
}

bool shown_keep(const char *directory, const struct comparison *comparison, struct error *error)
{
    scoped_writer struct wire_writer bytes = {0};
    for (size_t index = 0; index < comparison->count; index++) {
        if (comparison->changes[index].class == CHANGE_ORDINARY)
            wire_put_text(&bytes, comparison->changes[index].path);
    }
    scoped_free char *paths = path_join(directory, FILE_PATHS);
    scoped_free char *spool = path_join(directory, FILE_REVIEW_SPOOL);
    scoped_free char *changes = path_join(directory, FILE_CHANGES);
    return files_replace(paths, bytes.data, bytes.size, DURABILITY_PROCESS, error) &&
           (rename(spool, changes) == 0 || failure_errno(error, "cannot write %s", changes));
}

bool shown_load(const char *directory, struct changeset *changeset, struct error *error)
{
    scoped_free char *path = path_join(directory, FILE_CHANGES);
    scoped_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT || failure_errno(error, "cannot open %s", path);
    return changeset_load(changeset, fd, error) ||
           failure(error, "the record of the last diff is damaged; look at the diff again");
}

bool shown_restore_classes(const char *directory, struct comparison *comparison,
                           struct text_list *unseen, struct error *error)
{
    scoped_free char *path = path_join(directory, FILE_PATHS);
    scoped_writer struct wire_writer bytes = {0};
    if (!files_read(path, PATHS_SIZE_LIMIT, &bytes, error))
        return false;
    struct wire_reader reader = wire_reader_of(bytes.data, bytes.size);
    const char *seen = "";
    for (size_t index = 0; index < comparison->count; index++) {
        struct change *change = &comparison->changes[index];
        while (path_compare(seen, change->path) < 0 && reader.size > 0 && !reader.failed)
            seen = wire_get_text(&reader);
        if (text_equal(seen, change->path))
            change->class = CHANGE_ORDINARY;
        else if (change->class == CHANGE_ORDINARY)
            text_list_add(unseen, change->path);
    }
    return true;
}
