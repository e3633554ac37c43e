/*
 * Each look has an inotify descriptor of its own, which gets a keeper when the look is finished. So
 * there is no state to go stale: the project is quiet exactly if a keeper answers.
 *
 * The user's editor needs watches and instances too, so all sandboxes together take at most half of
 * either. They count by locking bytes of one file, which the kernel unlocks however a holder ends.
 */
#include "vmm/host/branch/host_watch.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/base/io.h"
#include "vmm/base/process.h"
#include "vmm/base/unix_socket.h"
#include "vmm/shared/control/control.h"

#define FILE_WATCH_SOCKET "watch.sock"
#define FILE_WATCH_LOCK "watch.lock"
#define FILE_ALLOWANCE "watches.lock" /* in the state directory */

enum {
    ANSWER_MILLISECONDS = 2000,
    WATCHES_PER_SLOT = 64,
    FIRST_WATCH_SLOT = 1 << 20, /* those before it stand for instances */
    /* A write through a mapping shows only when the file is closed. */
    CHANGES = IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_MOVE | IN_CREATE | IN_DELETE |
              IN_DELETE_SELF | IN_MOVE_SELF,
};

/* Those on which every change goes through this kernel. */
static bool reports_every_change(uint32_t filesystem)
{
    static const uint32_t local[] = {EXT4_SUPER_MAGIC,      XFS_SUPER_MAGIC,   BTRFS_SUPER_MAGIC,
                                     F2FS_SUPER_MAGIC,      TMPFS_MAGIC,       RAMFS_MAGIC,
                                     OVERLAYFS_SUPER_MAGIC, MSDOS_SUPER_MAGIC, EXFAT_SUPER_MAGIC,
                                     0x2fc12fc1 /* ZFS */,  0xca451a4e /* bcachefs */};
    for (size_t index = 0; index < ARRAY_LENGTH(local); index++) {
        if (local[index] == filesystem)
            return true;
    }
    return false;
}

static bool identify_project(const struct sandbox *sandbox, struct keeper_project *project)
{
    struct stat status;
    if (!sandbox->specification.workspace || stat(sandbox->specification.workspace, &status) < 0)
        return false;
    *project = (struct keeper_project){status.st_dev, status.st_ino};
    return true;
}

/* False if there is no keeper, or it has left instead of answering. */
static bool call_keeper(const char *path, uint8_t request, struct keeper_project *answer)
{
    struct error absent;
    scoped_fd int stream = unix_socket_connect(path, SOCK_NONBLOCK, &absent);
    return stream >= 0 && send(stream, &request, 1, MSG_NOSIGNAL) == 1 &&
           io_wait(stream, POLLIN, ANSWER_MILLISECONDS) &&
           read(stream, answer, sizeof *answer) == sizeof *answer;
}

bool host_watch_is_quiet(const struct sandbox *sandbox)
{
    scoped_free char *path = entry_file(&sandbox->entry, FILE_WATCH_SOCKET);
    struct keeper_project watched, present;
    /* No event tells that a directory above the project has moved. */
    return call_keeper(path, KEEPER_ASK, &watched) && identify_project(sandbox, &present) &&
           watched.device == present.device && watched.inode == present.inode;
}

/* Allocated. The sandbox's directory may have been renamed since the look began. */
static char *own_file(const struct host_watch *watch, const char *name)
{
    return text_format("/proc/self/fd/%d/%s", watch->directory, name);
}

static long read_limit(const char *path)
{
    scoped_writer struct wire_writer text = {0};
    struct error unknown;
    return files_read(path, 32, &text, &unknown) ? strtol((char *)text.data, NULL, 10) : 0;
}

/* A user namespace may have a lower limit than the machine's. */
static long half_of_limit(const char *what)
{
    scoped_free char *machine = text_format("/proc/sys/fs/inotify/max_user_%s", what);
    scoped_free char *namespace = text_format("/proc/sys/user/max_inotify_%s", what);
    long limit = read_limit(machine), inner = read_limit(namespace);
    return (inner > 0 ? MIN(limit, inner) : limit) / 2;
}

/* Takes the first free one of `count` slots, at or after `*next`. */
static bool claim_slot(int allowance, long first, long count, long *next)
{
    while (*next < count) {
        struct flock slot = {.l_type = F_WRLCK, .l_start = first + (*next)++, .l_len = 1};
        if (fcntl(allowance, F_OFD_SETLK, &slot) == 0)
            return true;
    }
    return false;
}

static void give_back(struct host_watch *watch)
{
    close_fd(&watch->fd);
    close_fd(&watch->allowance);
}

void host_watch_end(const struct sandbox *sandbox)
{
    scoped_free char *socket = entry_file(&sandbox->entry, FILE_WATCH_SOCKET);
    call_keeper(socket, KEEPER_QUIT, &(struct keeper_project){0});
    unlink(socket);
}

void host_watch_begin(struct host_watch *watch, const struct sandbox *sandbox)
{
    *watch = HOST_WATCH_CLOSED;
    watch->runtime = sandbox->runtime;
    watch->name = text_copy(sandbox->name ?: "");
    watch->directory = open(sandbox->entry.path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    scoped_free char *lock = entry_file(&sandbox->entry, FILE_WATCH_LOCK);
    struct error ignored;
    watch->lock = files_lock(lock, O_RDONLY | O_CREAT, LOCK_EX, &ignored);
    host_watch_end(sandbox);

    scoped_free char *allowance = store_path(sandbox->runtime, FILE_ALLOWANCE, NULL);
    watch->allowance = open(allowance, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    watch->mounts = open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC);
    watch->slot_count = half_of_limit("watches") / WATCHES_PER_SLOT;
    long instances = MIN(half_of_limit("instances"), FIRST_WATCH_SLOT);
    if (watch->directory >= 0 && watch->lock >= 0 && watch->allowance >= 0 && watch->mounts >= 0 &&
        identify_project(sandbox, &watch->project) &&
        claim_slot(watch->allowance, 0, instances, &(long){0}))
        watch->fd = inotify_init1(IN_CLOEXEC);
}

static bool is_watchable(struct host_watch *watch, int fd, dev_t device)
{
    struct statfs filesystem;
    if (device != watch->approved &&
        (fstatfs(fd, &filesystem) < 0 || !reports_every_change(filesystem.f_type)))
        return false;
    watch->approved = device;
    return true;
}

static bool add(struct host_watch *watch, int fd)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return false;
    /* A directory hears only of the writes that are made through its own names. */
    if (!S_ISDIR(status.st_mode) && !(S_ISREG(status.st_mode) && status.st_nlink > 1))
        return true;
    if (!is_watchable(watch, fd, status.st_dev))
        return false;
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    /* Watches are numbered from 1, and what is added again keeps its number. */
    int number = inotify_add_watch(watch->fd, path, CHANGES | IN_EXCL_UNLINK);
    /* Nor can the guest be given a file that we may not read. */
    if (number < 0)
        return errno == EACCES && !S_ISDIR(status.st_mode);
    if (number <= watch->allowed)
        return true;
    watch->allowed += WATCHES_PER_SLOT;
    return claim_slot(watch->allowance, FIRST_WATCH_SLOT, watch->slot_count, &watch->next_slot);
}

void host_watch_add(struct host_watch *watch, int fd)
{
    if (watch->fd >= 0 && !add(watch, fd))
        give_back(watch);
}

static void start_keeper(const struct host_watch *watch)
{
    scoped_free char *program =
        text_format("%s/" KEEPER_PROGRAM, watch->runtime->locations.resources);
    scoped_free char *socket = own_file(watch, FILE_WATCH_SOCKET);
    struct error ignored;
    scoped_fd int monitor = openat(watch->directory, FILE_MONITOR_LOCK, O_RDONLY | O_CLOEXEC);
    if (monitor < 0 || flock(monitor, LOCK_SH | LOCK_NB) == 0)
        return;
    scoped_fd int listener = unix_socket_listen(socket, &ignored);
    if (listener < 0)
        return;
    scoped_fd int stream =
        process_spawn_peer((const char *[]){program, watch->name, NULL}, NULL, false, &ignored);
    const int descriptors[KEEPER_DESCRIPTOR_COUNT] = {
        [KEEPER_EVENTS] = watch->fd,           [KEEPER_MOUNTS] = watch->mounts,
        [KEEPER_ALLOWANCE] = watch->allowance, [KEEPER_MONITOR] = monitor,
        [KEEPER_LISTENER] = listener,
    };
    if (stream >= 0)
        watch_keeper_hand_over(stream, &watch->project, descriptors);
}

void host_watch_finish(struct host_watch *watch)
{
    if (watch->fd >= 0 && watch->allowed > 0)
        start_keeper(watch);
    host_watch_close(watch);
}

void host_watch_close(struct host_watch *watch)
{
    give_back(watch);
    close_fd(&watch->mounts);
    close_fd(&watch->directory);
    close_fd(&watch->lock);
    free(watch->name);
    *watch = HOST_WATCH_CLOSED;
}
