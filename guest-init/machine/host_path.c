#include "guest-init/machine/host_path.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-init/system/users.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/path.h"

#define WORKSPACE "/workspace"

static bool overlaps_mount(const struct mount_list *list, const char *path)
{
    for (size_t index = 0; index < list->count; index++) {
        const char *other = list->entries[index].path;
        if (path_is_within(path, other) || path_is_within(other, path))
            return true;
    }
    return false;
}

/* The agent may own directories on the way, and must not steer root with a link. */
static int open_directory(const char *path, size_t length)
{
    scoped_fd int root = open("/", O_PATH | O_CLOEXEC);
    scoped_free char *below = text_format(".%.*s", (int)length, path);
    return files_open_beneath(root, below, O_PATH | O_DIRECTORY);
}

/* The length of the start of `path` whose names exist, in directories that only root can change. */
static size_t measure_trusted(const char *path)
{
    size_t length = 0;
    for (struct stat status; path[length];) {
        size_t next = strchrnul(path + length + 1, '/') - path;
        scoped_free char *directory = text_format("%.*s/", (int)length, path);
        scoped_free char *entry = text_format("%.*s", (int)next, path);
        if (stat(directory, &status) < 0 || status.st_uid != 0 ||
            (status.st_mode & (S_IWGRP | S_IWOTH)) || stat(entry, &status) < 0)
            break;
        length = next;
    }
    return length;
}

/* Follows the image's links, and reports the length of what exists. NULL if another is in the way.
 */
static char *resolve(const char *path, size_t *existing)
{
    size_t trusted = measure_trusted(path);
    scoped_free char *front = text_format("%.*s/", (int)trusted, path);
    scoped_free char *real = realpath(front, NULL);
    if (!real)
        return NULL;
    scoped_free char *whole =
        text_format("%s%s", text_equal(real, "/") ? "" : real, path + trusted);
    for (*existing = strlen(whole);; *existing = (char *)memrchr(whole, '/', *existing) - whole) {
        scoped_fd int directory = open_directory(whole, *existing);
        if (directory >= 0)
            return take_pointer(&whole);
        if (errno != ENOENT || *existing == 0)
            return NULL;
    }
}

static bool is_empty_directory(const char *path)
{
    scoped_directory DIR *directory = opendir(path);
    return directory && !files_next_entry(directory);
}

/* Of the directories above `path`, as far as they exist. */
static bool can_reach(const char *path, const struct user *user)
{
    for (const char *end = path; user->uid != 0 && (end = strchr(end + 1, '/'));) {
        scoped_free char *above = text_format("%.*s", (int)(end - path), path);
        struct stat status;
        if (stat(above, &status) < 0)
            break;
        mode_t needed = status.st_uid == user->uid   ? S_IXUSR
                        : status.st_gid == user->gid ? S_IXGRP
                                                     : S_IXOTH;
        if (!(status.st_mode & needed))
            return false;
    }
    return true;
}

/* They belong to the owner of the directory above, so a user's home stays that user's. */
static bool make_directories(const char *path, size_t existing)
{
    while (path[existing]) {
        scoped_fd int above = open_directory(path, existing);
        const char *start = path + existing + 1;
        scoped_free char *name = text_format("%.*s", (int)strcspn(start, "/"), start);
        struct stat status;
        if (above < 0 || fstat(above, &status) < 0 || mkdirat(above, name, 0755) < 0 ||
            (status.st_uid != 0 &&
             fchownat(above, name, status.st_uid, status.st_gid, AT_SYMLINK_NOFOLLOW) < 0))
            return false;
        existing += 1 + strlen(name);
    }
    return true;
}

static void remove_directories(const char *path, size_t existing)
{
    scoped_free char *rest = text_copy(path);
    for (char *last; strlen(rest) > existing; *last = '\0') {
        last = strrchr(rest, '/');
        scoped_fd int above = open_directory(rest, last - rest);
        if ((above < 0 || unlinkat(above, last + 1, AT_REMOVEDIR) < 0) && errno != ENOENT)
            return;
    }
}

/* A bind mount is read-only if its source is. */
static bool mount_at(const char *path)
{
    scoped_fd int directory = open_directory(path, strlen(path));
    scoped_free char *target = text_format("/proc/self/fd/%d", directory);
    return directory >= 0 && mount(WORKSPACE, target, NULL, MS_BIND, NULL) == 0;
}

static void unmount_at(const char *path)
{
    const char *last = strrchr(path, '/');
    scoped_fd int above = open_directory(path, last - path);
    scoped_free char *target = text_format("/proc/self/fd/%d%s", above, last);
    umount2(target, MNT_DETACH | UMOUNT_NOFOLLOW);
}

void host_path_withdraw(struct host_path *place, const struct mounts *mounts,
                        const struct mount_list *wanted, const char *path)
{
    if (!place->attached ||
        (text_equal(place->wanted, path) && mounts_would_keep(mounts, wanted, WORKSPACE) &&
         !overlaps_mount(wanted, place->attached)))
        return;
    unmount_at(place->attached);
    remove_directories(place->attached, place->existed);
    free_pointer(&place->attached);
    free_pointer(&place->wanted);
}

static enum init_obstacle attach(struct host_path *place, const struct mounts *mounts,
                                 const char *owner)
{
    if (text_equal(place->wanted, WORKSPACE))
        return INIT_OBSTACLE_NONE;
    if (overlaps_mount(&mounts->attached, place->wanted))
        return INIT_OBSTACLE_MOUNT;
    scoped_free char *path = resolve(place->wanted, &place->existed);
    if (text_equal(path, WORKSPACE))
        return INIT_OBSTACLE_NONE;
    if (path && overlaps_mount(&mounts->attached, path))
        return INIT_OBSTACLE_MOUNT;
    if (!path || (!path[place->existed] && !is_empty_directory(path)))
        return INIT_OBSTACLE_FILES;
    scoped_user struct user user = {0};
    struct error ignored;
    if (!user_find(owner, &user, &ignored) || !can_reach(path, &user))
        return INIT_OBSTACLE_PERMISSION;
    if (!make_directories(path, place->existed) || !mount_at(path)) {
        remove_directories(path, place->existed);
        return INIT_OBSTACLE_FAILURE;
    }
    place->attached = take_pointer(&path);
    return INIT_OBSTACLE_NONE;
}

enum init_obstacle host_path_provide(struct host_path *place, const struct mounts *mounts,
                                     const char *path, const char *owner)
{
    bool repeated = text_equal(place->wanted, path);
    text_replace(&place->wanted, path);
    if (place->attached || path[0] != '/' || !mounts_have_workspace(mounts))
        return INIT_OBSTACLE_NONE;
    enum init_obstacle obstacle = attach(place, mounts, owner);
    return repeated ? INIT_OBSTACLE_NONE : obstacle;
}

void host_path_rehearse(void)
{
    static const char *const likely[] = {"/home/.cordon/a/b", "/home/user/.cordon/a",
                                         "/tmp/.cordon/a"};
    for (size_t index = 0; index < ARRAY_LENGTH(likely); index++) {
        size_t existing;
        scoped_free char *path = resolve(likely[index], &existing);
        if (path && make_directories(path, existing))
            remove_directories(path, existing);
    }
}
