/*
 * The new root is first mounted on top of the old one. Paths do not cross into it from there, so
 * sources are still found by name, while places are reached through its descriptor. Every mount
 * point is on that tmpfs: Linux detaches mounts from a FUSE directory that is renamed behind it.
 */
#include "vmm/jail/namespaces.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/mount_calls.h"
#include "vmm/base/path.h"

/* The first process of a PID namespace would ignore the timer that ends a reader. */
uint64_t jail_namespaces_flags(enum jail_profile profile)
{
    return CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS |
           (profile == JAIL_READER || profile == JAIL_PROGRAM ? 0 : CLONE_NEWPID);
}

static const char *relative(const char *place)
{
    return place + 1;
}

static bool write_setting(const char *path, const char *value)
{
    scoped_fd int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && write(fd, value, strlen(value)) >= 0;
}

static bool map_owner(struct jail_owner owner)
{
    scoped_free char *users = text_format("%u %u 1", owner.user, owner.user);
    scoped_free char *groups = text_format("%u %u 1", owner.group, owner.group);
    return write_setting("/proc/self/setgroups", "deny") &&
           write_setting("/proc/self/uid_map", users) &&
           write_setting("/proc/self/gid_map", groups);
}

static int create_root(void)
{
    scoped_fd int context = fsopen("tmpfs", FSOPEN_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "mode", "0700", 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    scoped_fd int root =
        fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC);
    if (root < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        move_mount(root, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH) < 0 ||
        mkdirat(root, relative(JAIL_MASK), 0500) < 0)
        return -1;
    return take_fd(&root);
}

/* A device can be written through a read-only mount, but its mode cannot be changed. */
static int copy_tree(int directory, const char *source, enum jail_access access)
{
    struct mount_attr attributes = {
        .attr_set = MOUNT_ATTR_NOSUID | (access == JAIL_EXECUTE ? 0 : MOUNT_ATTR_NOEXEC) |
                    (access == JAIL_DEVICE ? 0 : MOUNT_ATTR_NODEV) |
                    (access == JAIL_WRITE || access == JAIL_WRITE_FILES ? 0 : MOUNT_ATTR_RDONLY),
    };
    scoped_fd int tree = open_tree(
        directory, source, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE | AT_EMPTY_PATH);
    if (tree < 0 ||
        mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &attributes, sizeof attributes) < 0)
        return -1;
    return take_fd(&tree);
}

static bool make_mount_point(int root, const char *place, bool is_directory)
{
    for (const char *slash = strchr(place, '/'); slash; slash = strchr(slash + 1, '/')) {
        scoped_free char *parent = text_format("%.*s", (int)(slash - place), place);
        if (mkdirat(root, parent, 0700) < 0 && errno != EEXIST)
            return false;
    }
    return (is_directory ? mkdirat(root, place, 0700) : mknodat(root, place, S_IFREG, 0)) == 0;
}

static bool place_grants(int root, const struct jail_plan *plan, bool unmasked, struct error *error)
{
    for (size_t index = 0; index < plan->grant_count; index++) {
        const struct jail_grant *grant = &plan->grants[index];
        if (grant->unmasked != unmasked)
            continue;
        struct stat status;
        scoped_fd int source = jail_grant_open(grant);
        scoped_fd int tree = source < 0 ? -1 : copy_tree(source, "", grant->access);
        if (tree >= 0 && fstat(tree, &status) == 0 &&
            make_mount_point(root, relative(grant->place), S_ISDIR(status.st_mode)) &&
            move_mount(tree, "", root, relative(grant->place), MOVE_MOUNT_F_EMPTY_PATH) == 0)
            continue;
        error_set_errno(error, "cannot bring %s into the jail", grant->source);
        if (error->code == EACCES)
            error_append(error, "; run Cordon as its owner, as root has no special rights there");
        return false;
    }
    return true;
}

/* In the old tree, so that each grant that is copied afterwards brings its masks along. */
static bool mask_directories(int root, const struct text_list *paths, struct error *error)
{
    for (size_t index = 0; index < paths->count; index++) {
        scoped_fd int mask = copy_tree(root, relative(JAIL_MASK), JAIL_READ);
        /* One may lie in another, and is then gone already. */
        if (mask < 0 || (move_mount(mask, "", AT_FDCWD, paths->items[index],
                                    MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_SYMLINKS) < 0 &&
                         errno != ENOENT))
            return failure_errno(error, "cannot hide %s from the jail", paths->items[index]);
    }
    return true;
}

static bool switch_root(int root)
{
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    return mount_setattr(root, "", AT_EMPTY_PATH, &read_only, sizeof read_only) == 0 &&
           fchdir(root) == 0 && syscall(SYS_pivot_root, ".", ".") == 0 &&
           umount2(".", MNT_DETACH) == 0;
}

static bool refuse(const char *action, bool *refused, struct error *error)
{
    *refused = errno != ENOMEM;
    jail_namespaces_explain_refusal(action, error);
    return false;
}

bool jail_namespaces_enter(const struct jail_plan *plan, struct jail_owner owner, bool *refused,
                           struct error *error)
{
    if (!map_owner(owner))
        return refuse("use a user namespace", refused, error);
    scoped_fd int root = create_root();
    if (root < 0)
        return refuse("mount in a user namespace", refused, error);
    return place_grants(root, plan, true, error) && mask_directories(root, &plan->masked, error) &&
           place_grants(root, plan, false, error) &&
           (switch_root(root) || refuse("change the root in a user namespace", refused, error));
}

/* Every jailed program is in the same directory as that script. */
static void advise_profile(struct error *error)
{
    scoped_free char *program = realpath("/proc/self/exe", NULL);
    scoped_free char *directory = path_parent(program ?: "");
    scoped_free char *script = path_join(directory, "cordon-apparmor");
    scoped_free char *quoted = text_shell_quote(script);
    error_append(error, "; run `sudo %s install`, so that AppArmor allows it", quoted);
}

void jail_namespaces_explain_refusal(const char *action, struct error *error)
{
    error_set_errno(error, "this host does not let Cordon %s", action);
    scoped_writer struct wire_writer setting = {0};
    struct error absent;
    if (files_read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", 16, &setting,
                   &absent) &&
        setting.data[0] == '1')
        advise_profile(error);
    else
        error_append(error, "; raise the sysctl user.max_user_namespaces, and in a container allow "
                            "user namespaces and mounts");
}
