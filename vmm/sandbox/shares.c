#include "vmm/sandbox/shares.h"

#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "vmm/sandbox/branch.h"
#include "vmm/snapshot/checksum.h"

#define WORKSPACE_PATH "/workspace"

/* By device and inode, so that a symbolic link or a bind mount disguises nothing. */
static bool lies_within(const char *path, const char *directory)
{
    struct stat outer, step;
    scoped_free char *rest = path ? realpath(path, NULL) : NULL;
    if (!rest || stat(directory, &outer) < 0)
        return false;
    for (char *at = rest;; at = dirname(at)) {
        if (stat(at, &step) == 0 && step.st_dev == outer.st_dev && step.st_ino == outer.st_ino)
            return true;
        if (text_equal(at, "/"))
            return false;
    }
}

static bool resolve_directory(const struct runtime *runtime, const char *role, char **path,
                              struct error *error)
{
    scoped_free char *canonical = realpath(*path, NULL);
    struct stat status;
    if (!canonical || stat(canonical, &status) < 0) {
        error_set_errno(error, "cannot use %s as %s", *path, role);
        error_append(error, "; name an existing directory");
        return false;
    }
    if (!S_ISDIR(status.st_mode))
        return failure(error, "cannot use %s as %s: it is a file; name a directory", *path, role);
    if (text_equal(canonical, "/") || lies_within(locations_user_home(), canonical))
        return failure(error,
                       "cannot use %s as %s: that would expose your whole home directory, keys "
                       "included; name a project's directory, or pass --no-workspace",
                       canonical, role);
    if (lies_within(canonical, runtime->locations.home) ||
        lies_within(canonical, runtime->locations.resources))
        return failure(error, "cannot use %s as %s: it holds Cordon's own files; name another",
                       canonical, role);
    free(*path);
    *path = take_pointer(&canonical);
    return true;
}

static bool check_guest_path(const struct specification *specification, size_t position,
                             struct error *error)
{
    static const char *const reserved[] = {WORKSPACE_PATH "/", "/proc/", "/sys/", "/dev/"};
    const char *path = specification->mounts[position].guest_path;
    scoped_free char *directory = text_format("%s/", path);
    if (path[0] != '/' || strstr(directory, "//") || strstr(directory, "/./") ||
        strstr(directory, "/../"))
        return failure(error, "cannot mount at '%s'; give a plain absolute path, like /data", path);
    for (size_t index = 0; index < ARRAY_LENGTH(reserved); index++) {
        if (text_starts_with(directory, reserved[index]))
            return failure(error, "cannot mount at %s; choose a place outside %s", path,
                           reserved[index]);
    }
    for (size_t index = 0; index < position; index++) {
        if (text_equal(path, specification->mounts[index].guest_path))
            return failure(error, "two directories are to be mounted at %s; move one", path);
    }
    return true;
}

bool shares_resolve(const struct runtime *runtime, struct specification *specification,
                    struct error *error)
{
    if (specification->workspace &&
        !resolve_directory(runtime, "the workspace", &specification->workspace, error))
        return false;
    for (size_t index = 0; index < specification->mount_count; index++) {
        if (!resolve_directory(runtime, "a mount", &specification->mounts[index].host_path,
                               error) ||
            !check_guest_path(specification, index, error))
            return false;
    }
    return true;
}

void shares_list_hidden(const struct runtime *runtime, struct text_list *paths)
{
    text_list_add(paths, runtime->locations.home);
    text_list_add(paths, runtime->locations.resources);
}

static const char *keep(struct shares *shares, const char *text)
{
    text_list_add(&shares->strings, text);
    return shares->strings.items[shares->strings.count - 1];
}

static struct fs_share *add_share(struct shares *shares, const struct specification *specification,
                                  const char *host_path, const char *guest_path,
                                  enum guest_mount_mode mode)
{
    static const enum fs_share_mode served_modes[] = {
        [GUEST_MOUNT_READ_WRITE] = FS_SHARE_READ_WRITE,
        [GUEST_MOUNT_READ_ONLY] = FS_SHARE_READ_ONLY,
        [GUEST_MOUNT_BRANCH] = FS_SHARE_BRANCH,
    };
    /* Named for its place in the guest, so that a restored guest finds it there again. */
    scoped_free char *name =
        text_format("%016" PRIx64, checksum_bytes(guest_path, strlen(guest_path), 0));
    struct fs_share *share = &shares->served[shares->mount_count];
    *share = (struct fs_share){
        .name = keep(shares, name),
        .host_path = keep(shares, host_path),
        .mode = served_modes[mode],
        .rules = specification->rules,
    };
    shares->mounts[shares->mount_count++] =
        (struct guest_mount){share->name, guest_path, mode,
                             mode == GUEST_MOUNT_BRANCH ? specification->branch_number : 0};
    return share;
}

static void add_workspace(struct shares *shares, const struct sandbox *sandbox)
{
    const struct specification *specification = &sandbox->specification;
    scoped_free char *frozen = branch_frozen_path(sandbox);
    enum guest_mount_mode mode = specification_has_branch(specification) ? GUEST_MOUNT_BRANCH
                                 : specification->mode == WORKSPACE_READ_WRITE
                                     ? GUEST_MOUNT_READ_WRITE
                                     : GUEST_MOUNT_READ_ONLY;
    struct fs_share *share =
        add_share(shares, specification, frozen ?: specification->workspace, WORKSPACE_PATH, mode);
    share->frozen = frozen != NULL;
    share->baseline_path = specification->mode == WORKSPACE_BRANCH ? FILE_BASELINE : NULL;
    shares->base.share_count = mode == GUEST_MOUNT_BRANCH;
}

bool shares_plan(const struct sandbox *sandbox, struct shares *shares, struct error *error)
{
    (void)error;
    const struct specification *specification = &sandbox->specification;
    if (specification->workspace)
        add_workspace(shares, sandbox);
    for (size_t index = 0; index < specification->mount_count; index++) {
        const struct mount_specification *mount = &specification->mounts[index];
        add_share(shares, specification, mount->host_path, mount->guest_path,
                  mount->writable ? GUEST_MOUNT_READ_WRITE : GUEST_MOUNT_READ_ONLY);
    }
    shares->base.shares = shares->served;
    shares->live.shares = shares->served + shares->base.share_count;
    shares->live.share_count = shares->mount_count - shares->base.share_count;
    if (shares->base.share_count > 0)
        shares_list_hidden(sandbox->runtime, &shares->base.hidden_paths);
    if (shares->live.share_count > 0)
        shares_list_hidden(sandbox->runtime, &shares->live.hidden_paths);
    return true;
}

void shares_clear(struct shares *shares)
{
    text_list_clear(&shares->live.hidden_paths);
    text_list_clear(&shares->base.hidden_paths);
    text_list_clear(&shares->guest_files);
    text_list_clear(&shares->strings);
}
