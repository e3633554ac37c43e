/* What the file servers and guest-init are told of a sandbox's shares. */
#include "vmm/host/grants/hidden_files.h"
#include "vmm/host/grants/shares.h"
#include "vmm/host/sandbox/share_rules.h"
#include "vmm/host/store/file_names.h"
#include "vmm/shared/protocol/protocol.h"

static const char *keep(struct shares *shares, const char *text)
{
    text_list_add(&shares->strings, text);
    return shares->strings.items[shares->strings.count - 1];
}

static struct fs_share *add_share(struct shares *shares, const struct specification *specification,
                                  const char *host_path, const char *guest_path,
                                  enum init_mount_mode mode)
{
    static const enum fs_share_mode served_modes[] = {
        [INIT_MOUNT_READ_WRITE] = FS_SHARE_READ_WRITE,
        [INIT_MOUNT_READ_ONLY] = FS_SHARE_READ_ONLY,
        [INIT_MOUNT_BRANCH] = FS_SHARE_BRANCH,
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
                             mode == INIT_MOUNT_BRANCH ? specification->branch_number : 0};
    return share;
}

static void add_workspace(struct shares *shares, const struct sandbox *sandbox)
{
    const struct specification *specification = &sandbox->specification;
    enum init_mount_mode mode = specification_has_branch(specification) ? INIT_MOUNT_BRANCH
                                : specification->mode == WORKSPACE_READ_WRITE
                                    ? INIT_MOUNT_READ_WRITE
                                    : INIT_MOUNT_READ_ONLY;
    bool reads_through =
        specification->mode == WORKSPACE_BRANCH && shares_has_workspace(specification);
    bool is_live = mode != INIT_MOUNT_BRANCH;
    struct fs_share *share =
        add_share(shares, specification, is_live || reads_through ? specification->workspace : NULL,
                  WORKSPACE_PATH, mode);
    share->pinned_path = is_live ? NULL : ".";
    share->baseline_path = reads_through ? FILE_BASELINE : NULL;
    shares->base.share_count = mode == INIT_MOUNT_BRANCH;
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
                  mount->writable ? INIT_MOUNT_READ_WRITE : INIT_MOUNT_READ_ONLY);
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
        if (text_equal(files->items[index], "gitconfig"))
            text_append(&files->items[index + 1],
                        "[gc]\n\treflogExpire = never\n\treflogExpireUnreachable = never\n"
                        "\tworktreePruneExpire = never\n");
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
    add_share(shares, &(struct specification){0}, NULL, WORKSPACE_PATH, INIT_MOUNT_BRANCH)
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
