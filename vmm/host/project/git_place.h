/* Where a work tree's repository is. Paths are canonical, and those returned are allocated. */
#pragma once

#include "vmm/base/cleanup.h"
#include "vmm/base/wire.h"

/* Zeroed, it is empty. The two differ only for a linked worktree. */
struct git_place {
    char *own;    /* has HEAD and the index */
    char *common; /* has the objects */
};

/* Follows `work_tree`/.git as git would. False, with `place` empty, if that is no repository. */
bool git_place_find(const char *work_tree, struct git_place *place);
void git_place_clear(struct git_place *place);
#define scoped_git_place scoped(git_place_clear)

/*
 * A guest may have written any pointer in `workspace`. Whether the place lies in the workspace, or
 * something there that no guest could write shows that it belongs to this work tree.
 */
bool git_place_is_proven(const struct git_place *place, const char *work_tree,
                         const char *workspace);

/* Of a linked worktree: the directory that holds the common `.git`. Otherwise NULL. */
char *git_place_main_work_tree(const struct git_place *place);

/* The nearest work tree at or above `directory` on its filesystem, or NULL. */
char *git_place_enclosing(const char *directory);

/* Replaces `bytes`, the index of the git directory `own`, by git_index_flatten's if they differ. */
bool git_place_flatten_index(const char *own, struct wire_writer *bytes, bool *changed);
/* Reads that index, and does so. */
bool git_place_load_index(const char *own, struct wire_writer *bytes);

/* The path in one of git's one-line files, as it is spelled after `prefix`, or NULL. */
char *git_place_read_pointer(const char *directory, const char *name, const char *prefix);
/* What `path`, which need not exist, leads to from `base`. */
char *git_place_resolve(const char *base, const char *path);
