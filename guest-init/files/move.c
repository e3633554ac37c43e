#include "guest-init/files/move.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-init/files/places.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"

static bool copy_file(const char *source, const char *copy)
{
    scoped_fd int input = open(source, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    scoped_fd int output =
        input < 0 ? -1 : open(copy, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return output >= 0 && files_copy_contents(input, output);
}

static bool copy_link(const char *source, const char *copy)
{
    scoped_free char *target = allocate(PATH_MAX, 1);
    return readlink(source, target, PATH_MAX - 1) >= 0 && symlink(target, copy) == 0;
}

/* A directory comes out empty. Sets errno on failure. */
static bool copy_one(const char *source, const char *copy, const struct stat *status)
{
    if (S_ISREG(status->st_mode))
        return copy_file(source, copy);
    if (S_ISLNK(status->st_mode))
        return copy_link(source, copy);
    return (S_ISDIR(status->st_mode) ? mkdir(copy, 0700)
                                     : mknod(copy, status->st_mode, status->st_rdev)) == 0;
}

static bool copy_tree(const char *source, const char *copy, struct error *error)
{
    struct stat status;
    if (lstat(source, &status) < 0 || !copy_one(source, copy, &status))
        return failure_errno(error, "%s", source);
    scoped_text_list struct text_list names = {0};
    if (S_ISDIR(status.st_mode) && !files_list(source, &names, error))
        return false;
    for (size_t index = 0; index < names.count; index++) {
        scoped_free char *from = place_join(source, names.items[index]);
        scoped_free char *to = place_join(copy, names.items[index]);
        if (!copy_tree(from, to, error))
            return false;
    }
    /* As with mv, a file that cannot be given away loses the rights of its old owner. */
    mode_t mode =
        status.st_mode & (lchown(copy, status.st_uid, status.st_gid) == 0 ? ALLPERMS : ACCESSPERMS);
    if (!S_ISLNK(status.st_mode))
        chmod(copy, mode);
    utimensat(AT_FDCWD, copy, (struct timespec[]){status.st_atim, status.st_mtim},
              AT_SYMLINK_NOFOLLOW);
    return true;
}

static bool move_by_copying(const char *source, const char *destination, struct error *error)
{
    scoped_free char *copy =
        text_format("%.*s/.cordon-moving-%d", (int)(strrchr(destination, '/') - destination),
                    destination, getpid());
    bool copied = copy_tree(source, copy, error) &&
                  (rename(copy, destination) == 0 || failure_errno(error, "%s", destination));
    if (copied)
        return files_remove_tree(source, error);
    struct error ignored; /* the first failure says more */
    files_remove_tree(copy, &ignored);
    return false;
}

bool move_anywhere(const char *source, const char *destination, struct error *error)
{
    scoped_free char *inside = place_join(source, "");
    if (rename(source, destination) == 0)
        return true;
    /* Between filesystems the kernel does not check this, and the copy would never end. */
    if (errno == EXDEV && text_starts_with(destination, inside))
        errno = EINVAL;
    if (errno != EXDEV)
        return failure_errno(error, "cannot move %s to %s", source, destination);
    return move_by_copying(source, destination, error) ||
           failure_within(error, "cannot move %s to %s", source, destination);
}
