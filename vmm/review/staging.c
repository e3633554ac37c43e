#include "vmm/review/staging.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "devices/fs/host.h"

enum {
    EXECUTE_BITS = S_IXUSR | S_IXGRP | S_IXOTH,
    READ_BITS = S_IRUSR | S_IRGRP | S_IROTH,
};

/* Of the guest's permissions, a file that the user already has takes only whether it executes. */
static bool inherit_attributes(int fd, const struct change *change)
{
    struct stat old;
    int result = fs_host_status(change->before.root, change->path, &old);
    if (result < 0) {
        errno = -result;
        return false;
    }
    mode_t mode = old.st_mode & ACCESSPERMS;
    if (!(change->after.mode & S_IXUSR))
        mode &= version_git_mode(&change->before) & S_IXUSR ? ~EXECUTE_BITS : ACCESSPERMS;
    else if (!(mode & S_IXUSR))
        mode |= S_IXUSR | (mode & READ_BITS) >> 2;
    /* Only root can keep another's ownership, and a group that cannot be kept gets no access. */
    if (fchown(fd, old.st_uid, old.st_gid) < 0 && fchown(fd, -1, old.st_gid) < 0)
        mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
    return fchmod(fd, mode) == 0;
}

static bool create_file(int parent, const char *name, const struct change *change,
                        struct error *error)
{
    bool replaces = S_ISREG(change->before.mode);
    mode_t mode = change->after.mode & (change->after.mode & S_IXUSR ? ACCESSPERMS : DEFFILEMODE);
    scoped_fd int fd = openat(parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                              replaces ? S_IRUSR : S_IRUSR | mode);
    if (fd < 0)
        return path_failure("write", change->path, error);
    return version_write(&change->after, fd, error) &&
           (!replaces || inherit_attributes(fd, change) ||
            path_failure("write", change->path, error));
}

static bool create_symlink(int parent, const char *name, const struct change *change,
                           struct error *error)
{
    scoped_writer struct wire_writer target = {0};
    return version_load(&change->after, &target, error) &&
           (symlinkat((const char *)target.data, parent, name) == 0 ||
            path_failure("write", change->path, error));
}

static bool create_directory(int parent, const char *name, const struct change *change,
                             struct error *error)
{
    if (mkdirat(parent, name, S_IRWXU | (change->after.mode & ACCESSPERMS)) < 0)
        return path_failure("create", change->path, error);
    scoped_fd int fd = openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return path_failure("create", change->path, error);
    for (const struct change *child = change + 1; child <= change + change->descendants;
         child += 1 + child->descendants) {
        if (child->selected && !staging_create(fd, path_last_name(child->path), child, error))
            return false;
    }
    return true;
}

bool staging_create(int parent, const char *name, const struct change *change, struct error *error)
{
    if (S_ISDIR(change->after.mode))
        return create_directory(parent, name, change, error);
    if (S_ISLNK(change->after.mode))
        return create_symlink(parent, name, change, error);
    return create_file(parent, name, change, error);
}
