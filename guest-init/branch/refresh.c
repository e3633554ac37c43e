/*
 * The guest trusts names in the base for good, with one exception: a name that is about to be
 * created is looked up afresh. So mkdir on a read-only mount renews one name and changes nothing.
 * A file that has changed then gets a new inode. The overlay has no such exception.
 */
#include "guest-init/branch/refresh.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "guest-init/system/replies.h"
#include "guest-init/system/system.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/mount_calls.h"
#include "vmm/base/path.h"

static int open_read_only(const char *path)
{
    scoped_fd int tree = open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    return mount_setattr(tree, "", AT_EMPTY_PATH, &read_only, sizeof read_only) == 0
               ? take_fd(&tree)
               : -1;
}

static void drop_pages(int root, const char *path)
{
    scoped_fd int fd = files_open_beneath(root, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
}

/* 0 if there is nothing. */
static mode_t type_of(int directory, const char *name, int manner)
{
    struct statx status;
    int flags = manner | AT_SYMLINK_NOFOLLOW;
    return statx(directory, name, flags, STATX_BASIC_STATS, &status) == 0 ? status.stx_mode & S_IFMT
                                                                          : 0;
}

static void renew_directory(int parent, const char *name)
{
    if (type_of(parent, name, AT_STATX_FORCE_SYNC) == S_IFDIR)
        drop_pages(parent, name);
}

static void renew(int base, int merged, const char *path)
{
    scoped_free char *above = path_parent(path);
    const char *name = path[0] ? path_last_name(path) : ".";
    scoped_fd int parent = files_open_beneath(base, above[0] ? above : ".", O_PATH | O_DIRECTORY);
    /*
     * The overlay cannot let go of a file that is open. Without its pages, the next read reaches
     * the server, which finds it stale and has it refreshed again.
     */
    if (path[0] && type_of(merged, path, AT_STATX_DONT_SYNC) == S_IFREG)
        drop_pages(merged, path);
    mkdirat(parent, name, 0);
    renew_directory(parent, name);
    renew_directory(parent, ".");
}

/* Reconfiguring drops the overlay's unused names, and leaves the base's names and pages cached. */
static bool forget_overlay(struct error *error)
{
    scoped_fd int context = fspick(AT_FDCWD, BRANCH_MERGED, FSPICK_CLOEXEC);
    return fsconfig(context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0) == 0 ||
           failure_errno(error, "cannot refresh the branch");
}

/* Twice, because the overlay's entries keep those of the base until they are gone. */
static bool forget_everything(struct error *error)
{
    return system_write(AT_FDCWD, "/proc/sys/vm/drop_caches", "2", error) &&
           system_write(AT_FDCWD, "/proc/sys/vm/drop_caches", "3", error);
}

bool refresh_base(const struct branch_request *request, struct error *error)
{
    scoped_text_list struct text_list moved = {0};
    struct wire_reader payload = request->payload;
    wire_get_text_list(&payload, &moved);
    if (!replies_check_decoded(&payload, error))
        return false;
    /* A share's own name is never cached, and looking it up makes the server reload its tree. */
    scoped_free char *share = text_format(INIT_TAG_BASE "/%s", request->share);
    scoped_fd int base = open_read_only(share);
    scoped_fd int merged = open(BRANCH_MERGED, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (base < 0 || merged < 0)
        return failure_errno(error, "cannot open the branch");
    if (moved.count == 0) {
        renew_directory(base, ".");
        return forget_everything(error);
    }
    /* A directory before what is in it. */
    text_list_sort(&moved);
    for (size_t index = 0; index < moved.count; index++)
        renew(base, merged, moved.items[index]);
    return forget_overlay(error);
}
