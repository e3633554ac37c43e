#include "vmm/host/store/filesystem.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/base/io.h"
#include "vmm/base/units.h"
#include "vmm/base/unix_socket.h"
#include "vmm/host/store/store.h"

#define FILE_CHECKED "filesystem.checked" /* in the state directory */

/* An empty file, in a directory in staging. */
struct trial {
    struct entry directory;
    char *path;
    int fd;
};

static void trial_clear(struct trial *trial)
{
    close_fd(&trial->fd);
    free_pointer(&trial->path);
    entry_release(&trial->directory);
}

static bool lock_excludes(const char *path, struct error *error)
{
    scoped_fd int second = files_lock(path, O_RDONLY, LOCK_SH | LOCK_NB, error);
    return second < 0 ? error->code == EWOULDBLOCK : failure(error, "a lock was granted twice");
}

static bool try_locks(const struct trial *trial, struct error *error)
{
    scoped_fd int first = files_lock(trial->path, O_RDONLY, LOCK_EX | LOCK_NB, error);
    return first >= 0 && lock_excludes(trial->path, error) &&
           lock_excludes(trial->directory.path, error);
}

/* What is shared is deleted when its count of links says that nothing else has it. */
static bool try_links(const struct trial *trial, struct error *error)
{
    scoped_free char *other = entry_file(&trial->directory, "link");
    struct stat status;
    if (link(trial->path, other) < 0 || stat(other, &status) < 0)
        return failure_errno(error, "cannot link a file");
    return status.st_nlink == 2 || failure(error, "links are not counted");
}

static bool try_holes(const struct trial *trial, struct error *error)
{
    const uint64_t size = 16 * MEBIBYTE; /* well above a huge page of tmpfs */
    struct stat status;
    if (ftruncate(trial->fd, (off_t)size) < 0 || pwrite(trial->fd, "x", 1, (off_t)size - 1) < 0 ||
        fstat(trial->fd, &status) < 0)
        return failure_errno(error, "cannot extend a file");
    return (uint64_t)status.st_blocks * S_BLKSIZE < size / 2 ||
           failure(error, "a hole takes space");
}

static bool try_mappings(const struct trial *trial, struct error *error)
{
    void *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE, trial->fd, 0);
    return page != MAP_FAILED ? munmap(page, 1) == 0 : failure_errno(error, "cannot map a file");
}

static bool try_exchanges(const struct trial *trial, struct error *error)
{
    int directory = trial->directory.lock;
    return (mkdirat(directory, "one", 0700) == 0 && mkdirat(directory, "other", 0700) == 0 &&
            renameat2(directory, "one", directory, "other", RENAME_EXCHANGE) == 0) ||
           failure_errno(error, "cannot exchange two directories");
}

static bool try_sockets(const struct trial *trial, struct error *error)
{
    scoped_free char *path = entry_file(&trial->directory, "socket");
    scoped_fd int listener = unix_socket_listen(path, error);
    scoped_fd int stream = listener < 0 ? -1 : unix_socket_connect(path, SOCK_NONBLOCK, error);
    return stream >= 0;
}

/* A shortage is not the fault of the kind of filesystem. */
static bool blame(const struct runtime *runtime, const char *need, struct error *error)
{
    int code = error->code;
    if (code == ENOSPC || code == EDQUOT || code == EMFILE || code == ENFILE || code == ENOMEM)
        return false;
    error_prefix(error, "the state directory %s is on a filesystem without %s",
                 runtime->locations.home, need);
    error_append(error, "; set CORDON_HOME to a directory on a local filesystem, such as ext4, "
                        "XFS, Btrfs or tmpfs");
    return false;
}

static bool try_everything(const struct runtime *runtime, struct error *error)
{
    static const struct {
        const char *name;
        bool (*attempt)(const struct trial *trial, struct error *error);
    } needs[] = {
        {"file locks", try_locks},          {"hard links", try_links},
        {"sparse files", try_holes},        {"mapped files", try_mappings},
        {"RENAME_EXCHANGE", try_exchanges}, {"Unix sockets", try_sockets},
    };
    scoped(trial_clear) struct trial trial = {.directory = ENTRY_EMPTY, .fd = -1};
    if (!entry_stage(&trial.directory, runtime, error)) {
        bool unlockable = error->code == ENOLCK || error->code == ENOSYS || error->code == EBADF ||
                          error->code == EOPNOTSUPP;
        return unlockable && blame(runtime, needs[0].name, error);
    }
    trial.path = entry_file(&trial.directory, "file");
    trial.fd = open(trial.path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (trial.fd < 0)
        return failure_errno(error, "cannot create %s", trial.path);
    for (size_t index = 0; index < ARRAY_LENGTH(needs); index++) {
        if (!needs[index].attempt(&trial, error))
            return blame(runtime, needs[index].name, error);
    }
    return true;
}

bool filesystem_check(const struct runtime *runtime, struct error *error)
{
    const char *home = runtime->locations.home;
    struct stat directory;
    struct statfs filesystem;
    if (stat(home, &directory) < 0 || statfs(home, &filesystem) < 0)
        return failure_errno(error, "cannot use %s", home);
    scoped_free char *place = text_format("%jx %jx %jx\n", (uintmax_t)filesystem.f_type,
                                          (uintmax_t)directory.st_dev, (uintmax_t)directory.st_ino);
    scoped_free char *path = store_path(runtime, FILE_CHECKED, NULL);
    scoped_writer struct wire_writer checked = {0};
    if (files_read(path, 64, &checked, error) && text_equal((char *)checked.data, place))
        return true;
    if (!try_everything(runtime, error))
        return false;
    /* A record that is missing or torn costs only another check. */
    scoped_fd int record = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (record >= 0)
        io_write(record, place, strlen(place), error);
    return true;
}
