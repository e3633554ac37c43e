#include "guest-init/branch.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-init/outline.h"
#include "guest-init/system.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/frame.h"
#include "vmm/guest/changes.h"

static char *upper_path(uint32_t number)
{
    return text_format(BRANCH_DISK "/%u.upper", number);
}

static int open_upper(int hidden, uint32_t number)
{
    scoped_free char *path = upper_path(number);
    return openat(hidden, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static void remove_branch(uint32_t number)
{
    scoped_free char *upper = upper_path(number);
    scoped_free char *work = text_format(BRANCH_DISK "/%u.work", number);
    struct error ignored;
    files_remove_tree(upper, &ignored);
    files_remove_tree(work, &ignored);
}

/* In the background, as there may be much to delete. */
static void drop_earlier_branches(uint32_t number)
{
    if (number == 0 || number == BRANCH_OF_SETUP || fork() != 0)
        return;
    closefrom(STDERR_FILENO + 1);
    for (uint32_t earlier = 0; earlier < number; earlier++)
        remove_branch(earlier);
    _exit(0);
}

/* The overlay's root takes its owner and mode from the upper directory, not from the base. */
static bool make_upper(const char *upper, const char *work, const char *lower)
{
    struct stat base;
    if (stat(lower, &base) < 0 || (mkdir(work, 0700) < 0 && errno != EEXIST))
        return false;
    if (mkdir(upper, 0700) < 0)
        return errno == EEXIST;
    return chown(upper, base.st_uid, base.st_gid) == 0 && chmod(upper, base.st_mode & 0777) == 0;
}

static bool mount_here(const char *lower, uint32_t number, struct error *error)
{
    scoped_free char *upper = upper_path(number);
    scoped_free char *work = text_format(BRANCH_DISK "/%u.work", number);
    scoped_free char *setup = upper_path(BRANCH_OF_SETUP);
    bool on_setup = number != BRANCH_OF_SETUP && files_exist(setup);
    /* No metacopy: a changed file must not lean on a base that the user may edit. */
    scoped_free char *options = text_format(
        "lowerdir=%s%s%s,upperdir=%s,workdir=%s,redirect_dir=on,index=on,xino=on,metacopy=off",
        on_setup ? setup : "", on_setup ? ":" : "", lower, upper, work);
    if (!make_upper(upper, work, lower) ||
        mount("branch", BRANCH_MERGED, "overlay", MS_NOATIME | MS_NOSUID | MS_NODEV, options) < 0)
        return failure_errno(error, "cannot lay the branch over the workspace");
    drop_earlier_branches(number);
    return true;
}

bool branch_mount(int hidden, const char *share, uint32_t number, struct error *error)
{
    if (fchdir(hidden) < 0)
        return failure_errno(error, "cannot enter the initramfs");
    scoped_free char *lower = text_format(INIT_TAG_BASE "/%s", share);
    bool mounted = mount_here(lower, number, error);
    return (chdir("/") == 0 || failure_errno(error, "cannot leave the initramfs")) && mounted;
}

bool branch_has_setup(int hidden)
{
    scoped_fd int setup = open_upper(hidden, BRANCH_OF_SETUP);
    return setup >= 0;
}

bool branch_mount_setup_only(int hidden, const char *share, struct error *error)
{
    if (fchdir(hidden) < 0)
        return failure_errno(error, "cannot enter the initramfs");
    scoped_free char *setup = upper_path(BRANCH_OF_SETUP);
    scoped_free char *options =
        text_format("lowerdir=%s:" INIT_TAG_LIVE "/%s,redirect_dir=follow,xino=on", setup, share);
    bool mounted =
        mount("setup", BRANCH_MERGED, "overlay", MS_RDONLY | MS_NOSUID | MS_NODEV, options) == 0 ||
        failure_errno(error, "cannot lay the set-up's output over the workspace");
    return (chdir("/") == 0 || failure_errno(error, "cannot leave the initramfs")) && mounted;
}

void branch_unmount(int hidden)
{
    scoped_free char *path = text_format("/proc/self/fd/%d/" BRANCH_MERGED, hidden);
    umount2(path, MNT_DETACH);
}

bool branch_rehearse(int hidden, struct error *error)
{
    if (fchdir(hidden) < 0)
        return failure_errno(error, "cannot enter the initramfs");
    /* Over the image, and under the first branch's names: ext4 places a directory by its name. */
    struct error ignored;
    if (mount_here("image", 0, &ignored))
        umount2(BRANCH_MERGED, 0);
    remove_branch(0);
    return chdir("/") == 0 || failure_errno(error, "cannot leave the initramfs");
}

bool branch_has_changes(int hidden, uint32_t number)
{
    scoped_fd int upper = open_upper(hidden, number);
    return upper < 0 || changes_exist(upper);
}

static bool refresh(const struct branch_request *request, struct error *error)
{
    /* Twice, because the overlay's entries keep those of the base until they are gone. */
    for (int pass = 0; pass < 2; pass++) {
        if (!system_write(AT_FDCWD, "/proc/sys/vm/drop_caches", pass ? "3" : "2", error))
            return false;
    }
    /* Whatever is in use has stayed, with its old size and times. */
    for (size_t index = 0; index < request->moved->count; index++) {
        scoped_free char *path =
            text_format(INIT_TAG_BASE "/%s/%s", request->share, request->moved->items[index]);
        struct statx status;
        statx(AT_FDCWD, path, AT_STATX_FORCE_SYNC | AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS,
              &status);
    }
    return true;
}

/* The last thing that is asked of a set-up's guest, so the overlay need not survive it. */
static bool finish_setup(int socket, int upper, const char *share, struct error *error)
{
    scoped_free char *path = upper_path(BRANCH_OF_SETUP);
    scoped_free char *git = text_format("%s/.git", path);
    scoped_free char *lower = text_format(INIT_TAG_BASE "/%s", share);
    scoped_fd int base = open(lower, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (base < 0)
        return failure_errno(error, "cannot open the workspace");
    /* Even `git status` rewrites the index, and that copy would hide every later one. */
    if (faccessat(base, ".git", F_OK, AT_SYMLINK_NOFOLLOW) == 0 && !files_remove_tree(git, error))
        return false;
    scoped_text_list struct text_list paths = {0};
    outline_draw(upper, base, &paths);
    if (paths.count == 0)
        rmdir(path);
    sync();
    scoped_writer struct wire_writer payload = {0};
    wire_put_text_list(&payload, &paths);
    return frame_send(socket, INIT_DONE, &payload, error);
}

bool branch_serve(int socket, const struct branch_request *request, struct error *error)
{
    if (request->type == INIT_BRANCH_REFRESH)
        return refresh(request, error) && frame_send(socket, INIT_DONE, NULL, error);
    scoped_fd int upper = open_upper(AT_FDCWD, request->number);
    scoped_fd int merged = open(BRANCH_MERGED, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (upper < 0 || merged < 0)
        return failure_errno(error, "cannot open the branch");
    if (request->type != INIT_BRANCH_QUERY && !changes_settle(upper, merged, error))
        return false;
    if (request->type == INIT_BRANCH_OUTLINE)
        return finish_setup(socket, upper, request->share, error);
    if (request->type == INIT_BRANCH_SETTLE && syncfs(upper) < 0)
        return failure_errno(error, "cannot write the branch to its disk");
    if (request->type != INIT_BRANCH_EXPORT)
        return frame_send(socket, changes_exist(upper) ? INIT_CHANGED : INIT_DONE, NULL, error);
    /* This tells the host of its own failures. */
    if (frame_send(socket, INIT_DONE, NULL, error))
        changes_send(socket, upper, merged, error);
    return true;
}
