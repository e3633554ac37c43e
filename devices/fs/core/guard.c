#include "devices/fs/core/guard.h"

#include <stdlib.h>
#include <string.h>

#include "devices/fs/core/node.h"
#include "devices/fs/core/repositories.h"
#include "devices/fs/core/screen.h"
#include "devices/fs/core/tree.h"
#include "vmm/base/clock.h"

enum {
    SURVEY_ENTRY_LIMIT = 2000000,
    SURVEY_RETRY_SECONDS = 10,
    MOVE_ENTRY_LIMIT = 200000,
};

static const char hidden_rule[] = "(Cordon's own files)";
static const char unsurveyed_rule[] = "(a hard link whose other names could not be checked)";

struct fs_restricted_link {
    struct fs_identity identity;
    const char *rule;
};

int fs_guard_read(const struct fs_tree *tree, const char *path)
{
    return fs_tree_refuse(tree, path, path_rules_match(tree->rules, PATH_RULE_DENY, path));
}

int fs_guard_write(const struct fs_tree *tree, const char *path)
{
    if (tree->mode != FS_SHARE_READ_WRITE)
        return -EROFS;
    return fs_tree_refuse(tree, path, path_rules_forbid_writing(tree->rules, path));
}

struct surveying {
    struct fs_tree *tree;
    enum path_rule_kind kind;
};

static enum fs_walk_step survey_entry(void *context, const char *path)
{
    const struct surveying *surveying = context;
    struct fs_tree *tree = surveying->tree;
    const char *rule = path_rules_match(tree->rules, surveying->kind, path);
    if (!rule)
        return path_rules_reach_below(tree->rules, surveying->kind, path) ? FS_WALK_ENTER
                                                                          : FS_WALK_PASS;
    struct stat status;
    int result = fs_host_status(tree->root_fd, path, &status);
    if (result < 0)
        return fs_host_is_missing(result) ? FS_WALK_PASS : FS_WALK_STOP;
    struct fs_link_survey *survey = &tree->surveys[surveying->kind];
    if (!S_ISDIR(status.st_mode) && status.st_nlink > 1)
        *array_append(survey->items, survey->count) =
            (struct fs_restricted_link){fs_identify(tree, &status), rule};
    return FS_WALK_ENTER;
}

static int by_identity(const void *first, const void *second)
{
    return memcmp(first, second, sizeof(struct fs_identity));
}

/* Making a link sets the file's change time, so an older file has no name that a survey missed. */
static void update_survey(struct fs_tree *tree, enum path_rule_kind kind, const struct stat *status)
{
    struct fs_link_survey *survey = &tree->surveys[kind];
    int64_t now = clock_nanoseconds(CLOCK_REALTIME_COARSE);
    if (survey->complete ? fs_change_time(status) < survey->time
                         : (now - survey->time) / 1000000000 < SURVEY_RETRY_SECONDS)
        return;
    free(survey->items);
    *survey = (struct fs_link_survey){.time = now};
    struct surveying surveying = {tree, kind};
    survey->complete =
        fs_host_walk(tree->root_fd, "", SURVEY_ENTRY_LIMIT, survey_entry, &surveying) == 0;
    if (survey->count > 0)
        qsort(survey->items, survey->count, sizeof *survey->items, by_identity);
}

/* The rule that covers another name of this file. */
static const char *link_rule(struct fs_tree *tree, enum path_rule_kind kind,
                             const struct stat *status)
{
    if (S_ISDIR(status->st_mode) || status->st_nlink < 2 ||
        !path_rules_reach_below(tree->rules, kind, ""))
        return NULL;
    update_survey(tree, kind, status);
    const struct fs_link_survey *survey = &tree->surveys[kind];
    if (!survey->complete)
        return unsurveyed_rule;
    if (survey->count == 0)
        return NULL;
    struct fs_identity identity = fs_identify(tree, status);
    const struct fs_restricted_link *found =
        bsearch(&identity, survey->items, survey->count, sizeof *found, by_identity);
    return found ? found->rule : NULL;
}

/* Our own changes move the change time too, and must not cost a survey each. */
static bool links_were_checked(const struct fs_node *node, const struct stat *status)
{
    return node && node->linked && !node->unvetted &&
           fs_same_identity(node->identity, fs_identify(node->tree, status)) &&
           (node->told == 0 || node->told == fs_stamp(status));
}

const char *fs_guard_concealing_rule(struct fs_tree *tree, const struct fs_node *known,
                                     const struct stat *status)
{
    if (fs_identity_listed(&tree->server->hidden.directories, status))
        return hidden_rule;
    return links_were_checked(known, status) ? NULL : link_rule(tree, PATH_RULE_DENY, status);
}

/* The one name that a file has left need not be the one that the guest came by. */
static const char *last_link_rule(const struct fs_node *node, const char *path,
                                  const struct stat *status)
{
    struct stat named;
    if (!node->linked || status->st_nlink != 1 ||
        !path_rules_reach_below(node->tree->rules, PATH_RULE_PROTECT, "") ||
        (fs_host_status(node->tree->root_fd, path, &named) == 0 && named.st_dev == status->st_dev &&
         named.st_ino == status->st_ino))
        return NULL;
    return unsurveyed_rule;
}

int fs_guard_change(struct fs_node *node, const struct stat *status)
{
    struct fs_tree *tree = node->tree;
    char path[PATH_MAX] = "";
    /* A node has no name only if the guest was allowed to remove it, or it leads to no file. */
    int result = node->parent ? fs_node_path(node, path) : 0;
    result = result ?: fs_guard_write(tree, path);
    if (result < 0 || (node->link_writable && links_were_checked(node, status)))
        return result;
    const char *rule = last_link_rule(node, path, status);
    result = fs_tree_refuse(tree, path, rule ? rule : link_rule(tree, PATH_RULE_PROTECT, status));
    node->link_writable = result == 0 && status->st_nlink > 1;
    if (result == 0)
        fs_repositories_note_write(tree, path);
    return result;
}

int fs_guard_type(const struct fs_tree *tree, const char *path, mode_t mode)
{
    if (!S_ISLNK(mode))
        return 0;
    return fs_tree_refuse(tree, path, path_rules_forbid_symlink(tree->rules, path));
}

struct moving {
    struct fs_tree *tree;
    size_t from_length;
    const char *to;
    bool meets_rules;
    int refusal;
};

static bool rules_reach_below(const struct fs_tree *tree, const char *path)
{
    return path_rules_reach_below(tree->rules, PATH_RULE_DENY, path) ||
           path_rules_reach_below(tree->rules, PATH_RULE_PROTECT, path);
}

static int check_moved_name(const struct fs_tree *tree, const char *present, const char *path)
{
    int result = fs_guard_write(tree, path);
    if (result < 0 || !path_rules_forbid_symlink(tree->rules, path))
        return result;
    struct stat status;
    result = fs_host_status(tree->root_fd, present, &status);
    return result < 0 ? result : fs_guard_type(tree, path, status.st_mode);
}

static enum fs_walk_step check_moved_entry(void *context, const char *path)
{
    struct moving *moving = context;
    char destination[PATH_MAX];
    moving->refusal = fs_host_join(destination, moving->to, path + moving->from_length + 1);
    if (moving->refusal == 0 && moving->meets_rules)
        moving->refusal = check_moved_name(moving->tree, path, path);
    if (moving->refusal == 0 && moving->meets_rules)
        moving->refusal = check_moved_name(moving->tree, path, destination);
    if (moving->refusal == 0)
        moving->refusal = fs_screen_carry(moving->tree, path, destination);
    return moving->refusal < 0 ? FS_WALK_STOP : FS_WALK_ENTER;
}

int fs_guard_move(struct fs_tree *tree, const char *from, const char *to, const struct stat *status)
{
    if (fs_identity_listed(&tree->server->hidden.above, status))
        return fs_tree_refuse(tree, from, hidden_rule);
    if (!S_ISDIR(status->st_mode))
        return fs_guard_type(tree, to, status->st_mode) ?: fs_screen_carry(tree, from, to);
    struct moving moving = {.tree = tree,
                            .from_length = strlen(from),
                            .to = to,
                            .meets_rules =
                                rules_reach_below(tree, from) || rules_reach_below(tree, to)};
    int result = fs_host_walk(tree->root_fd, from, MOVE_ENTRY_LIMIT, check_moved_entry, &moving);
    /* On EXDEV mv copies instead, and each file then meets the rules by itself. */
    if (result == -E2BIG)
        return -EXDEV;
    return result < 0 ? result : moving.refusal;
}
