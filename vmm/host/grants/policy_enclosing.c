#include "vmm/host/grants/policy_enclosing.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/host/policy/file.h"
#include "vmm/host/policy/misnamed.h"
#include "vmm/host/policy/origins.h"
#include "vmm/host/project/git_place.h"
#include "vmm/host/project/paths.h"

/* What a stranger has left in a shared directory such as /tmp is no part of the project. */
static bool holds(const char *directory, const char *name, const char *project, struct stat *status)
{
    scoped_free char *path = paths_join(directory, name);
    struct stat own;
    return lstat(path, status) == 0 && (status->st_uid == geteuid() || status->st_uid == 0 ||
                                        (stat(project, &own) == 0 && status->st_uid == own.st_uid));
}

/* Any other .git may be one that a guest made, to be rid of the rules above it. */
static bool is_linked_worktree(const char *directory)
{
    scoped_git_place struct git_place place = {0};
    return git_place_find(directory, &place) && !text_equal(place.own, place.common) &&
           !paths_below(place.own, directory) && git_place_is_proven(&place, directory, directory);
}

void enclosing_list(const char *project, struct text_list *directories)
{
    scoped_text_list struct text_list chain = {0};
    scoped_free char *path = text_copy(project);
    size_t within_repository = 0;
    struct stat status;
    for (char *slash; (slash = strrchr(path, '/')); *slash = '\0') {
        text_list_add(&chain, path);
        if (!holds(path, ".git", project, &status))
            continue;
        within_repository = chain.count;
        if (S_ISREG(status.st_mode) && is_linked_worktree(path))
            break;
    }
    for (size_t index = 1; index < chain.count; index++) {
        if (within_repository ? index < within_repository
                              : holds(chain.items[index], POLICY_PROJECT_NAME, project, &status))
            text_list_add(directories, chain.items[index]);
    }
}

/* The way from a file's directory, which is open, down to the project. */
struct descent {
    int top;
    const char *path;
};

/* `rule` gives the key and the origin. */
static bool add_rebased(struct policy *rules, const struct policy_rule *rule, const char *pattern,
                        struct descent descent, struct error *error)
{
    scoped_text_list struct text_list patterns = {0};
    bool covers_project = path_pattern_rebase(pattern, descent.top, descent.path, &patterns);
    if (covers_project && rule->key == POLICY_DENY_PATH) {
        scoped_free char *name = policy_rule_name(rule);
        scoped_free char *printable = text_printable(descent.path, strlen(descent.path), false);
        return failure(error,
                       "cannot use %s as the workspace: the rule %s denies all of it; name another "
                       "directory, or change that rule",
                       printable, name);
    }
    for (size_t index = 0; index < patterns.count; index++) {
        struct policy_rule borrowed = *rule;
        borrowed.text = patterns.items[index];
        policy_add(rules, &borrowed);
    }
    return true;
}

/* A rule also covers the target of a link that it matches, and the link may lie outside. */
static bool add_link_targets(struct policy *rules, const struct policy_file *file,
                             struct descent descent, struct error *error)
{
    scoped_path_rule_lists struct path_rule_lists lists = {0};
    policy_each (rule, &file->policy) {
        if (rule->key == POLICY_DENY_PATH || rule->key == POLICY_PROTECT)
            text_list_add(rule->key == POLICY_PROTECT ? &lists.protect : &lists.deny, rule->text);
    }
    const struct {
        enum policy_key key;
        const struct text_list *patterns;
        size_t stated;
    } kinds[] = {{POLICY_DENY_PATH, &lists.deny, lists.deny.count},
                 {POLICY_PROTECT, &lists.protect, lists.protect.count}};
    if (!paths_extend_rules(file->directory, &lists, error))
        return false;
    for (size_t kind = 0; kind < ARRAY_LENGTH(kinds); kind++) {
        for (size_t index = kinds[kind].stated; index < kinds[kind].patterns->count; index++) {
            char *pattern = kinds[kind].patterns->items[index];
            scoped_text_list struct text_list reached = {0};
            path_pattern_rebase(pattern, descent.top, descent.path, &reached);
            if (reached.count == 0)
                continue;
            const struct policy_rule *cause =
                origins_find_link_rule(&file->policy, file->directory, kinds[kind].key, pattern);
            const struct policy_rule rule = {.key = kinds[kind].key,
                                             .layer = POLICY_PROJECT,
                                             .origin = cause ? cause->origin : file->path,
                                             .text = pattern};
            if (!add_rebased(rules, &rule, pattern, descent, error))
                return false;
        }
    }
    return true;
}

static bool read_file(const char *directory, const char *project, const struct policy *asked,
                      struct policy *rules, struct error *error)
{
    scoped_free char *path = paths_join(directory, POLICY_PROJECT_NAME);
    scoped_policy_file struct policy_file file = {0};
    if (!misnamed_check(path, asked, error) ||
        !policy_file_read(&file, path, POLICY_PROJECT, error))
        return false;
    if (!file.path)
        return true;
    scoped_fd int top = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    const struct descent descent = {top, paths_below(project, directory)};
    policy_each (rule, &file.policy) {
        if (rule->key != POLICY_DENY_PATH && rule->key != POLICY_PROTECT)
            policy_add(rules, rule);
        else if (!add_rebased(rules, rule, rule->text, descent, error))
            return false;
    }
    return add_link_targets(rules, &file, descent, error);
}

bool enclosing_read(const char *project, const struct policy *asked, struct policy *rules,
                    struct error *error)
{
    scoped_text_list struct text_list directories = {0};
    enclosing_list(project, &directories);
    for (size_t index = directories.count; index-- > 0;) {
        if (!read_file(directories.items[index], project, asked, rules, error))
            return false;
    }
    return true;
}
