#include "guest-init/branch/changes_overlay.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/mount_calls.h"
#include "vmm/base/path.h"
#include "vmm/shared/protocol/changes.h"

#define REDIRECT_ATTRIBUTE "trusted.overlay.redirect"

int overlay_open_directory(int parent, const char *name)
{
    return openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

bool overlay_list(int directory, struct text_list *names)
{
    scoped_directory DIR *stream = files_listing_of(overlay_open_directory(directory, "."));
    if (!stream)
        return false;
    for (const struct dirent *entry; (entry = files_next_entry(stream));)
        text_list_add(names, entry->d_name);
    if (errno)
        return false;
    text_list_sort(names);
    return true;
}

bool overlay_is_opaque(int upper)
{
    char value = 0;
    return fgetxattr(upper, "trusted.overlay.opaque", &value, 1) == 1 && value == 'y';
}

bool overlay_is_renamed(int upper)
{
    return fgetxattr(upper, REDIRECT_ATTRIBUTE, NULL, 0) > 0;
}

bool overlay_is_anchored(int upper, const char *path)
{
    char target[PATH_MAX + 1] = "";
    return fgetxattr(upper, REDIRECT_ATTRIBUTE, target, sizeof target - 1) > 0 &&
           target[0] == '/' && text_equal(target + 1, path);
}

bool changes_anchor(int directory, const char *path)
{
    scoped_free char *target = text_format("/%s", path);
    return fsetxattr(directory, REDIRECT_ATTRIBUTE, target, strlen(target), 0) == 0;
}

int overlay_open_view(int merged)
{
    int alone = open_tree(merged, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    return alone >= 0 ? alone : overlay_open_directory(merged, ".");
}

static bool holds_changes(int upper, bool in_git_directory, int depth)
{
    scoped_text_list struct text_list names = {0};
    if (depth == CHANGES_DEPTH_LIMIT || !overlay_list(upper, &names))
        return true;
    for (size_t index = 0; index < names.count; index++) {
        const char *name = names.items[index];
        /* Even `git status` rewrites the index, as inode numbers differ from the host's. */
        if (in_git_directory && text_equal(name, "index"))
            continue;
        scoped_fd int child = overlay_open_directory(upper, name);
        if (child < 0 || overlay_is_opaque(child) || overlay_is_renamed(child) ||
            holds_changes(child, text_equal(name, ".git"), depth + 1))
            return true;
    }
    return false;
}

bool changes_exist(int upper)
{
    return holds_changes(upper, false, 0);
}

/* Setting a time to what it already is makes the overlay copy the entry up, and does no more. */
static bool copy_up(int upper, int merged, const char *name, struct stat *status)
{
    /* To do it again would change the stamp. */
    if (fstatat(upper, name, status, AT_SYMLINK_NOFOLLOW) == 0)
        return true;
    if (fstatat(merged, name, status, AT_SYMLINK_NOFOLLOW) < 0)
        return false;
    const struct timespec times[] = {status->st_atim, {.tv_nsec = UTIME_OMIT}};
    return utimensat(merged, name, times, AT_SYMLINK_NOFOLLOW) == 0;
}

/* A name may vanish meanwhile, and the host refuses those that its rules deny. */
static bool is_out_of_reach(void)
{
    return errno == ENOENT || errno == EACCES || errno == EPERM;
}

static bool copy_up_contents(int upper, int merged, int depth)
{
    scoped_text_list struct text_list names = {0};
    if (!overlay_list(merged, &names))
        return is_out_of_reach();
    for (size_t index = 0; index < names.count && depth < CHANGES_DEPTH_LIMIT; index++) {
        struct stat status;
        bool copied = copy_up(upper, merged, names.items[index], &status);
        if (copied && S_ISDIR(status.st_mode)) {
            scoped_fd int child = overlay_open_directory(merged, names.items[index]);
            scoped_fd int upper_child = overlay_open_directory(upper, names.items[index]);
            copied = child >= 0 && copy_up_contents(upper_child, child, depth + 1);
        }
        if (!copied && !is_out_of_reach())
            return false;
    }
    return true;
}

static bool settle_below(int upper, int merged, const char *path, int depth)
{
    if (overlay_is_renamed(upper) && !overlay_is_anchored(upper, path))
        return copy_up_contents(upper, merged, depth);
    scoped_text_list struct text_list names = {0};
    if (!overlay_list(upper, &names))
        return is_out_of_reach();
    for (size_t index = 0; index < names.count && depth < CHANGES_DEPTH_LIMIT; index++) {
        scoped_fd int upper_child = overlay_open_directory(upper, names.items[index]);
        if (upper_child < 0)
            continue;
        scoped_fd int merged_child = overlay_open_directory(merged, names.items[index]);
        scoped_free char *child = path_join(path, names.items[index]);
        if (merged_child >= 0 && !settle_below(upper_child, merged_child, child, depth + 1))
            return false;
    }
    return true;
}

bool changes_settle(int upper, int merged, struct error *error)
{
    scoped_fd int view = overlay_open_view(merged);
    return (view >= 0 && settle_below(upper, view, "", 0)) ||
           failure_errno(error, "cannot copy a renamed directory into the branch");
}
