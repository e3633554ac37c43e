#include "vmm/host/review/files/staging.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "vmm/shared/paths/host.h"

#define ACCESS_LIST "system.posix_acl_access"

enum {
    EXECUTE_BITS = S_IXUSR | S_IXGRP | S_IXOTH,
    READ_BITS = S_IRUSR | S_IRGRP | S_IROTH,
};

/* These grant privileges to the old contents, or vouch for them. */
static bool belongs_to_contents(const char *name)
{
    return text_equal(name, "security.capability") || text_equal(name, "security.ima") ||
           text_equal(name, "security.evm");
}

static bool copy_extended_attribute(const char *source, int fd, const char *name, void *value)
{
    ssize_t size = getxattr(source, name, value, XATTR_SIZE_MAX);
    if (size >= 0 && fsetxattr(fd, name, value, size, 0) == 0)
        return true;
    /* A label may be beyond our rights. Without its ACL, though, the file could be open to more. */
    return errno == ENODATA || (!text_starts_with(name, "system.") &&
                                (errno == EPERM || errno == EACCES || errno == ENOTSUP));
}

static bool allow_writing(int fd)
{
    return fchmod(fd, S_IRUSR | S_IWUSR) == 0;
}

static bool inherit_extended_attributes(int fd, int old)
{
    scoped_free char *source = text_format("/proc/self/fd/%d", old);
    scoped_free char *names = reallocate(NULL, XATTR_LIST_MAX, 1);
    ssize_t size = listxattr(source, names, XATTR_LIST_MAX);
    if (size < 0)
        return errno == ENOTSUP;
    /* The directory's default ACL has given it one. */
    if (fgetxattr(fd, ACCESS_LIST, NULL, 0) > 0 && fremovexattr(fd, ACCESS_LIST) < 0)
        return false;

    scoped_free void *value = reallocate(NULL, XATTR_SIZE_MAX, 1);
    for (const char *name = names; name < names + size; name += strlen(name) + 1) {
        /* Setting one needs permission to write, which an ACL that was set before may have taken.
         */
        if (!belongs_to_contents(name) &&
            ((text_starts_with(name, "user.") && !allow_writing(fd)) ||
             !copy_extended_attribute(source, fd, name, value)))
            return false;
    }
    return true;
}

/* Of the guest's permissions, a file that the user already has takes only whether it executes. */
static bool inherit_attributes(int fd, const struct change *change)
{
    struct stat old;
    scoped_fd int original = fs_host_open(change->before.root, change->path, O_PATH);
    errno = -original;
    if (original < 0 || fstat(original, &old) < 0)
        return false;
    mode_t mode = old.st_mode & ACCESSPERMS;
    if (!(change->after.mode & S_IXUSR))
        mode &= version_git_mode(&change->before) & S_IXUSR ? ~EXECUTE_BITS : ACCESSPERMS;
    else if (!(mode & S_IXUSR))
        mode |= S_IXUSR | (mode & READ_BITS) >> 2;
    /* Only root can keep another's ownership, and a group that cannot be kept gets no access. */
    if (fchown(fd, old.st_uid, old.st_gid) < 0 && fchown(fd, -1, old.st_gid) < 0)
        mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
    return inherit_extended_attributes(fd, original) && fchmod(fd, mode) == 0;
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
