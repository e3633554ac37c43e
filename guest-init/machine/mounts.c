#include "guest-init/machine/mounts.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "guest-init/branch/branch.h"
#include "guest-init/system/system.h"
#include "guest-init/system/users.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/mount_calls.h"
#include "vmm/base/path.h"

static int compare_paths(const void *first, const void *second)
{
    return strcmp(((const struct mount_entry *)first)->path,
                  ((const struct mount_entry *)second)->path);
}

static void add(struct mount_list *list, const char *share, const char *path,
                enum init_mount_mode mode, uint32_t branch_number)
{
    list->entries[list->count++] =
        (struct mount_entry){text_copy(share), text_copy(path), mode, branch_number};
    qsort(list->entries, list->count, sizeof *list->entries, compare_paths);
}

static void remove_at(struct mount_list *list, size_t index)
{
    struct mount_entry *entry = &list->entries[index];
    free(entry->share);
    free(entry->path);
    memmove(entry, entry + 1, (--list->count - index) * sizeof *entry);
}

void mount_list_decode(struct mount_list *list, struct wire_reader *reader)
{
    for (uint32_t count = wire_get_u32(reader); count > 0 && !reader->failed; count--) {
        const char *share = wire_get_text(reader);
        const char *path = wire_get_text(reader);
        uint8_t mode = wire_get_u8(reader);
        uint32_t branch_number = wire_get_u32(reader);
        if (list->count == INIT_MOUNT_LIMIT || path[0] != '/' || mode > INIT_MOUNT_BRANCH)
            reader->failed = true;
        else
            add(list, share, path, mode, branch_number);
    }
}

void mount_list_clear(struct mount_list *list)
{
    while (list->count > 0)
        remove_at(list, list->count - 1);
}

bool mounts_set_owner(struct mounts *mounts, const struct mount_list *wanted, const char *owner,
                      struct error *error)
{
    scoped_user struct user user = {0};
    if (!user_find(owner, &user, error))
        return false;
    for (size_t index = 0; index < wanted->count; index++) {
        const char *server =
            wanted->entries[index].mode == INIT_MOUNT_BRANCH ? INIT_TAG_BASE : INIT_TAG_LIVE;
        if (fchownat(mounts->hidden, server, user.uid, user.gid, 0) < 0)
            return failure_errno(error, "cannot give the shared directories to '%s'", user.name);
    }
    return true;
}

static bool contains(const struct mount_list *list, const struct mount_entry *entry)
{
    for (size_t index = 0; index < list->count; index++) {
        const struct mount_entry *other = &list->entries[index];
        if (text_equal(other->path, entry->path) && text_equal(other->share, entry->share) &&
            other->mode == entry->mode && other->branch_number == entry->branch_number)
            return true;
    }
    return false;
}

/* True if `second` has every mount of `first` that is at `path` or above it. */
static bool agrees_above(const struct mount_list *first, const struct mount_list *second,
                         const char *path)
{
    for (size_t index = 0; index < first->count; index++) {
        const struct mount_entry *entry = &first->entries[index];
        if (path_is_within(path, entry->path) && !contains(second, entry))
            return false;
    }
    return true;
}

bool mounts_would_keep(const struct mounts *mounts, const struct mount_list *wanted,
                       const char *path)
{
    return agrees_above(&mounts->attached, wanted, path) &&
           agrees_above(wanted, &mounts->attached, path);
}

static bool lies_under_setup(int hidden, const struct mount_entry *entry)
{
    return entry->mode == INIT_MOUNT_READ_ONLY && text_equal(entry->path, "/workspace") &&
           branch_has_setup(hidden);
}

void mounts_forget_misses(const struct mounts *mounts)
{
    for (size_t index = 0; index < mounts->attached.count; index++) {
        const struct mount_entry *entry = &mounts->attached.entries[index];
        if (!lies_under_setup(mounts->hidden, entry))
            continue;
        /* Reconfiguring drops the overlay's unused names. */
        scoped_fd int context = fspick(AT_FDCWD, entry->path, FSPICK_CLOEXEC);
        if (fsconfig(context, FSCONFIG_SET_FLAG, "ro", NULL, 0) == 0)
            fsconfig(context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0);
    }
}

static bool attach(int hidden, const struct mount_entry *entry, struct error *error)
{
    bool branch = entry->mode == INIT_MOUNT_BRANCH;
    bool overlaid = lies_under_setup(hidden, entry);
    if (!system_make_directories(entry->path, error) ||
        (branch && !branch_mount(hidden, entry->share, entry->branch_number, error)) ||
        (overlaid && !branch_mount_setup_only(hidden, entry->share, error)))
        return false;
    scoped_free char *source = branch || overlaid ? text_copy(BRANCH_MERGED)
                                                  : text_format(INIT_TAG_LIVE "/%s", entry->share);
    scoped_fd int tree = open_tree(hidden, source, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (overlaid)
        branch_unmount(hidden);
    if (tree < 0)
        return failure_errno(error, "the host does not share '%s'", entry->share);
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    if (entry->mode == INIT_MOUNT_READ_ONLY &&
        mount_setattr(tree, "", AT_EMPTY_PATH, &read_only, sizeof read_only) < 0)
        return failure_errno(error, "cannot make it read-only");
    return move_mount(tree, "", AT_FDCWD, entry->path,
                      MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_SYMLINKS) == 0 ||
           failure_errno(error, "cannot attach it");
}

bool mounts_reconcile(struct mounts *mounts, const struct mount_list *wanted, struct error *error)
{
    struct mount_list *attached = &mounts->attached;
    for (size_t index = attached->count; index-- > 0;) {
        const char *path = attached->entries[index].path;
        if (mounts_would_keep(mounts, wanted, path))
            continue;
        /* A command may have unmounted it already. It is the host that withdraws access. */
        umount2(path, MNT_DETACH);
        if (attached->entries[index].mode == INIT_MOUNT_BRANCH)
            branch_unmount(mounts->hidden);
        remove_at(attached, index);
    }
    for (size_t index = 0; index < wanted->count; index++) {
        const struct mount_entry *entry = &wanted->entries[index];
        if (contains(attached, entry))
            continue;
        if (!attach(mounts->hidden, entry, error))
            return failure_within(error, "cannot mount %s in the sandbox", entry->path);
        add(attached, entry->share, entry->path, entry->mode, entry->branch_number);
    }
    return true;
}

bool mounts_have_workspace(const struct mounts *mounts)
{
    for (size_t index = 0; index < mounts->attached.count; index++) {
        if (text_equal(mounts->attached.entries[index].path, "/workspace"))
            return true;
    }
    return false;
}

const struct mount_entry *mounts_branch(const struct mounts *mounts)
{
    for (size_t index = 0; index < mounts->attached.count; index++) {
        if (mounts->attached.entries[index].mode == INIT_MOUNT_BRANCH)
            return &mounts->attached.entries[index];
    }
    return NULL;
}
