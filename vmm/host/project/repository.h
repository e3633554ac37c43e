/* What Cordon must know about git in a directory that it shares. Nothing in it is executed. */
#pragma once

#include "vmm/host/project/git_preferences.h"
#include "vmm/shared/paths/rules.h"

struct repository_facts {
    /* Patterns for cordon.yaml and for all that would make the host's git run code there. */
    struct text_list protect;
    /* The git directories in it of linked worktrees, and each one's `.git` as it is spelled there.
     */
    struct text_list worktree_records, worktree_links;
    struct git_preferences preferences; /* as git would use them there, and located */
    /* Git directories outside it that it needs, as a worktree's or a submodule's. Canonical. */
    struct text_list outside;
    /* With those: its own git directory, canonical and as its `.git` file spells it. */
    char *git_directory;
    char *pointer;
    bool names_work_tree; /* that directory's configuration says where the work tree is */
};

/*
 * Works on any directory, git or not, and with no git installed. On the path of every start.
 * `facts` starts zeroed, and is to be cleared after a failure too.
 */
bool repository_inspect(const char *directory, struct repository_facts *facts, struct error *error);
void repository_facts_clear(struct repository_facts *facts);
#define scoped_repository_facts __attribute__((cleanup(repository_facts_clear)))

/* Whether git would take this for a repository's own directory, such as `.git` or a bare one. */
bool repository_is_git_directory(const char *path);

/* Whether the list of alternates at `path` in a share is protected, whatever else is there. */
bool repository_always_protects(const char *path);

/* Whether `path` is a work tree or a git directory, or cannot be examined. */
bool repository_may_be_at(const char *path);

/* Adds a few of the denied paths, if any, that the repository's history or index still holds. */
void repository_find_denied(const char *directory, const struct path_rules *rules,
                            struct text_list *paths);
