#include "guest-init/host_path.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-init/users.h"
#include "vmm/base/cleanup.h"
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

/* Follows the links in as much of `path` as exists, whose length it reports. NULL if none can. */
static char *resolve(const char *path, size_t *existing)
{
    scoped_free char *front = text_copy(path);
    for (;;) {
        scoped_free char *real = realpath(front[0] ? front : "/", NULL);
        struct stat status;
        if (real) {
            *existing = text_equal(real, "/") ? 0 : strlen(real);
            return text_format("%.*s%s", (int)*existing, real, path + strlen(front));
        }
        if (errno != ENOENT || !front[0] || lstat(front, &status) == 0)
            return NULL;
        *strrchr(front, '/') = '\0';
    }
}

static bool is_empty_directory(const char *path)
{
    scoped_directory DIR *directory = opendir(path);
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        if (!text_equal(entry->d_name, ".") && !text_equal(entry->d_name, ".."))
            return false;
    }
    return directory != NULL;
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
    scoped_free char *above = text_format("%.*s/", (int)existing, path);
    struct stat status;
    if (stat(above, &status) < 0)
        return false;
    for (const char *end = path + existing; *end;) {
        end = strchrnul(end + 1, '/');
        scoped_free char *directory = text_format("%.*s", (int)(end - path), path);
        if (mkdir(directory, 0755) < 0 ||
            (status.st_uid != 0 && lchown(directory, status.st_uid, status.st_gid) < 0))
            return false;
    }
    return true;
}

static void remove_directories(const char *path, size_t existing)
{
    scoped_free char *rest = text_copy(path);
    while (strlen(rest) > existing && (rmdir(rest) == 0 || errno == ENOENT))
        *strrchr(rest, '/') = '\0';
}

void host_path_withdraw(struct host_path *place, const struct mounts *mounts,
                        const struct mount_list *wanted, const char *path)
{
    if (!place->attached ||
        (text_equal(place->wanted, path) && mounts_would_keep(mounts, wanted, WORKSPACE) &&
         !overlaps_mount(wanted, place->attached)))
        return;
    umount2(place->attached, MNT_DETACH | UMOUNT_NOFOLLOW);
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
    /* A bind mount is read-only if its source is. */
    if (!make_directories(path, place->existed) ||
        mount(WORKSPACE, path, NULL, MS_BIND, NULL) < 0) {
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
    free(place->wanted);
    place->wanted = text_copy(path);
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
