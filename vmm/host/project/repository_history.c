/* A path rule hides a file, but not git's copies of it. */
#include "vmm/base/files.h"
#include "vmm/host/project/git_query.h"
#include "vmm/host/project/repository.h"

enum {
    FOUND_LIMIT = 3
};

struct search {
    const struct path_rules *rules;
    struct text_list *paths;
};

static bool take_path(void *context, const char *path)
{
    const struct search *search = context;
    if (path[0] && path_rules_match(search->rules, PATH_RULE_DENY, path))
        text_list_add_once(search->paths, path);
    return search->paths->count < FOUND_LIMIT;
}

void repository_find_denied(const char *directory, const struct path_rules *rules,
                            struct text_list *paths)
{
    static const char *const index[] = {"ls-files", "-z", NULL};
    /* Each "no" keeps git from starting a program that the configuration names. */
    static const char *const history[] = {"log",
                                          "--all",
                                          "--reflog",
                                          "--root",
                                          "--format=",
                                          "--name-only",
                                          "-z",
                                          "--diff-merges=first-parent",
                                          "--no-renames",
                                          "--no-ext-diff",
                                          "--no-textconv",
                                          "--no-show-signature",
                                          NULL};
    scoped_free char *own = text_format("%s/.git", directory);
    bool readable = files_exist(own) ? !path_rules_match(rules, PATH_RULE_DENY, ".git/objects")
                                     : repository_is_git_directory(directory);
    if (!readable || !path_rules_reach_below(rules, PATH_RULE_DENY, ""))
        return;
    struct search search = {rules, paths};
    git_query(directory, index, take_path, &search);
    /* One is enough for a warning, and a long history takes long to read. */
    if (paths->count == 0)
        git_query(directory, history, take_path, &search);
}
