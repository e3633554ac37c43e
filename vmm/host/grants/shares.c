#include "vmm/host/grants/shares.h"

#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "vmm/base/checksum.h"
#include "vmm/base/files.h"
#include "vmm/host/grants/hidden_files.h"
#include "vmm/host/sandbox/share_rules.h"
#include "vmm/host/store/file_names.h"
#include "vmm/shared/protocol/protocol.h"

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

static bool resolve_directory(const struct runtime *runtime, const char *role, const char *path,
                              struct error *error)
{
    scoped_free char *canonical = realpath(path, NULL);
    struct stat status;
    if (!canonical || stat(canonical, &status) < 0) {
        error_set_errno(error, "cannot use %s as %s", path, role);
        error_append(error, "; name an existing directory");
        return false;
    }
    if (!S_ISDIR(status.st_mode))
        return failure(error, "cannot use %s as %s: it is a file; name a directory", path, role);
    if (text_equal(canonical, "/") || lies_within(locations_user_home(), canonical))
        return failure(error,
                       "cannot use %s as %s: that would expose your whole home directory, keys "
                       "included; name a project's directory, or pass --no-workspace",
                       canonical, role);
    scoped_text_list struct text_list hidden = {0};
    shares_list_hidden(runtime, &hidden);
    for (size_t index = 0; index < hidden.count; index++) {
        if (lies_within(canonical, hidden.items[index]))
            return failure(error, "cannot use %s as %s: it holds Cordon's own files; name another",
                           canonical, role);
    }
    /* It was canonical when it was granted, so the link may be a guest's. */
    return text_equal(canonical, path) ||
           failure(error,
                   "cannot use %s as %s: a symbolic link has taken its place; put the "
                   "directory back, or create another sandbox",
                   path, role);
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

bool shares_check_workspace(const struct runtime *runtime, const char *path, struct error *error)
{
    return resolve_directory(runtime, "the workspace", path, error);
}

bool shares_has_workspace(const struct specification *specification)
{
    scoped_free char *canonical =
        specification->workspace ? realpath(specification->workspace, NULL) : NULL;
    struct stat status;
    return canonical && text_equal(canonical, specification->workspace) &&
           stat(canonical, &status) == 0 && S_ISDIR(status.st_mode);
}

bool shares_require_workspace(const struct sandbox *sandbox, struct error *error)
{
    return shares_has_workspace(&sandbox->specification) ||
           failure(error,
                   "the project is no longer at %s; name its new place, as in `cordon sync %s "
                   "--workspace DIR`",
                   sandbox->specification.workspace, sandbox->name);
}

bool shares_resolve(const struct runtime *runtime, struct specification *specification,
                    struct error *error)
{
    bool stands_alone =
        (specification->pinned || specification->frozen) && !shares_has_workspace(specification);
    if (specification->workspace && !stands_alone &&
        !shares_check_workspace(runtime, specification->workspace, error))
        return false;
    for (size_t index = 0; index < specification->mount_count; index++) {
        if (!resolve_directory(runtime, "a mount", specification->mounts[index].host_path, error) ||
            !check_guest_path(specification, index, error))
            return false;
    }
    return share_rules_check(specification, error);
}

void shares_list_hidden(const struct runtime *runtime, struct text_list *paths)
{
    text_list_add(paths, runtime->locations.home);
    text_list_add(paths, runtime->locations.resources);
    scoped_text_list struct text_list configuration = {0};
    share_rules_list_configuration(&configuration);
    for (size_t index = 0; index < configuration.count; index++) {
        if (files_exist(configuration.items[index]))
            text_list_add(paths, configuration.items[index]);
    }
}

char *shares_name(const char *guest_path)
{
    return text_format("%016" PRIx64, checksum_bytes(guest_path, strlen(guest_path), 0));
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
    scoped_free char *name = shares_name(guest_path);
    struct fs_share *share = &shares->served[shares->mount_count];
    *share = (struct fs_share){
        .name = keep(shares, name),
        .host_path = host_path ? keep(shares, host_path) : NULL,
        .guest_path = guest_path,
        .mode = served_modes[mode],
    };
    shares->mounts[shares->mount_count++] =
        (struct guest_mount){share->name, guest_path, mode,
                             mode == GUEST_MOUNT_BRANCH ? specification->branch_number : 0};
    return share;
}

static void add_workspace(struct shares *shares, const struct sandbox *sandbox)
{
    const struct specification *specification = &sandbox->specification;

    enum guest_mount_mode mode = specification_has_branch(specification) ? GUEST_MOUNT_BRANCH
                                 : specification->mode == WORKSPACE_READ_WRITE
                                     ? GUEST_MOUNT_READ_WRITE
                                     : GUEST_MOUNT_READ_ONLY;
    bool reads_through =
        specification->mode == WORKSPACE_BRANCH && shares_has_workspace(specification);
    bool is_live = mode != GUEST_MOUNT_BRANCH;
    struct fs_share *share =
        add_share(shares, specification, is_live || reads_through ? specification->workspace : NULL,
                  WORKSPACE_PATH, mode);
    share->pinned_path = is_live ? NULL : ".";
    share->baseline_path = reads_through ? FILE_BASELINE : NULL;
    shares->base.share_count = mode == GUEST_MOUNT_BRANCH;
}

/* Each is sent even if empty, to replace the one that a snapshot brings along. */
static void add_guest_files(struct shares *shares, const struct repository_facts *facts,
                            const char *host_path)
{
    git_preferences_export(&facts->preferences, "/run/cordon", &shares->guest_files);
    text_list_add(&shares->guest_files, INIT_FILE_HOST_PATH);
    text_list_add(&shares->guest_files, host_path ?: "");
}

/* A branch reads through only what git ignores. */
static bool plan_credentials(struct fs_share *share, const struct sandbox *sandbox,
                             struct error *error)
{
    text_list_extend(&share->reveal, &sandbox->specification.reveal);
    if (share->mode == FS_SHARE_BRANCH)
        return true;
    scoped(tracking_cleanup) struct tracking *tracking =
        hidden_files_open(sandbox, share->host_path, error);
    if (!tracking)
        return false;
    tracking_list(tracking, &share->tracked);
    /* Without a directory of its own, the sandbox is only being described. */
    return share->mode != FS_SHARE_READ_WRITE || !sandbox->entry.path ||
           tracking_distrust(tracking, error);
}

/* A branch's base is never written, so what is protected in it is a matter for `apply`. */
static bool plan_workspace(struct shares *shares, const struct sandbox *sandbox,
                           struct error *error)
{
    const struct specification *specification = &sandbox->specification;
    const char *directory = specification->workspace;
    scoped_repository_facts struct repository_facts facts = {0};
    /* Without a project, the root stands in for one that has no settings of its own. */
    if (directory &&
        !repository_inspect(shares_has_workspace(specification) ? directory : "/", &facts, error))
        return false;
    add_guest_files(shares, &facts, specification->hides_host_path ? NULL : directory);
    if (!directory)
        return true;
    add_workspace(shares, sandbox);
    struct path_rule_lists *rules = &shares->served[0].rules;
    return specification->mode == WORKSPACE_READ_WRITE
               ? share_rules_for_writing(specification, directory, &facts, rules, error)
               : share_rules_for_reading(specification, directory, rules, error);
}

static bool plan_mount(struct shares *shares, const struct specification *specification,
                       const struct mount_specification *mount, struct error *error)
{
    struct fs_share *share =
        add_share(shares, specification, mount->host_path, mount->guest_path,
                  mount->writable ? GUEST_MOUNT_READ_WRITE : GUEST_MOUNT_READ_ONLY);
    if (!mount->writable)
        return share_rules_for_reading(specification, mount->host_path, &share->rules, error);
    scoped_repository_facts struct repository_facts facts = {0};
    return repository_inspect(mount->host_path, &facts, error) &&
           share_rules_for_writing(specification, mount->host_path, &facts, &share->rules, error);
}

/* `git gc` fails if it cannot expire the reflog of every worktree, and some may be protected. */
static void spare_worktree_records(struct text_list *files)
{
    for (size_t index = 0; index < files->count; index += 2) {
        if (!text_equal(files->items[index], "gitconfig"))
            continue;
        scoped_free char *before = files->items[index + 1];
        files->items[index + 1] =
            text_format("%s[gc]\n\treflogExpire = never\n\treflogExpireUnreachable = never\n"
                        "\tworktreePruneExpire = never\n",
                        before);
    }
}

bool shares_plan(const struct sandbox *sandbox, struct shares *shares, struct error *error)
{
    const struct specification *specification = &sandbox->specification;
    if (!plan_workspace(shares, sandbox, error))
        return false;
    for (size_t index = 0; index < specification->mount_count; index++) {
        if (!plan_mount(shares, specification, &specification->mounts[index], error))
            return false;
    }
    for (size_t index = 0; index < shares->mount_count; index++) {
        if (!plan_credentials(&shares->served[index], sandbox, error))
            return false;
    }
    if (specification_writes_to_host(specification))
        spare_worktree_records(&shares->guest_files);
    shares->base.shares = shares->served;
    shares->live.shares = shares->served + shares->base.share_count;
    shares->live.share_count = shares->mount_count - shares->base.share_count;
    if (shares->base.share_count > 0)
        shares_list_hidden(sandbox->runtime, &shares->base.hidden_paths);
    if (shares->live.share_count > 0)
        shares_list_hidden(sandbox->runtime, &shares->live.hidden_paths);
    return true;
}

void shares_plan_stand_in(struct shares *shares)
{
    add_share(shares, &(struct specification){0}, NULL, WORKSPACE_PATH, GUEST_MOUNT_BRANCH)
        ->pinned_path = ".";
    add_guest_files(shares, &(struct repository_facts){0}, "/home/somebody/project");
    shares->base = (struct fs_server_config){.shares = shares->served, .share_count = 1};
}

void shares_clear(struct shares *shares)
{
    for (size_t index = 0; index < shares->mount_count; index++) {
        path_rule_lists_clear(&shares->served[index].rules);
        text_list_clear(&shares->served[index].reveal);
        text_list_clear(&shares->served[index].tracked);
    }
    text_list_clear(&shares->live.hidden_paths);
    text_list_clear(&shares->base.hidden_paths);
    text_list_clear(&shares->guest_files);
    text_list_clear(&shares->strings);
}
