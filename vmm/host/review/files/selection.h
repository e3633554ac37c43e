/* Which changes a command is about, and whether they may be applied. */
#pragma once

#include "vmm/host/review/files/comparison.h"

struct selection {
    bool ignored;           /* git-ignored files too */
    bool git_directory;     /* the inside of .git too */
    struct text_list paths; /* only these and what is below them; empty for everything */
    bool doubtful;          /* also what may have been half written when the guest stopped */
};

/*
 * Adds a path as a user gives it: relative to the workspace, or absolute and inside it.
 * `workspace` is canonical.
 */
bool selection_add_path(struct selection *selection, const char *workspace, const char *path,
                        struct error *error);

/*
 * Marks the selected changes. A new directory is selected with anything inside it, and a removed
 * one only with everything that was inside it.
 */
void selection_mark(const struct selection *selection, struct comparison *comparison);

/* Fails unless each of its paths selects something. */
bool selection_check_paths(const struct selection *selection, const struct comparison *comparison,
                           struct error *error);

/* After a merge of the sandbox `name`: fails, naming the paths, unless all that is selected may be
 * written. */
bool selection_check(const struct comparison *comparison, const char *name, bool with_markers,
                     struct error *error);

/* The path of a selected change that is not alike in the two, or NULL. Borrowed. */
bool selection_find_difference(const struct comparison *first, const struct comparison *second,
                               const char **path, struct error *error);
