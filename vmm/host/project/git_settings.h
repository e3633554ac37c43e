/*
 * The few of git's settings that matter to a share. They are read here and not by git, which would
 * cost a process for each repository, and pass over the includes whose condition is false today.
 * A guest can make such a condition true, by changing the branch for one.
 */
#pragma once

#include "vmm/base/text.h"
#include "vmm/host/project/git_preferences.h"

/* Zeroed, it is empty. Lists hold every value that could take effect, overridden ones too. */
struct git_settings {
    struct text_list files;      /* all that git may read, existing or not */
    struct text_list hook_paths; /* core.hooksPath; these two may be relative to a work tree */
    struct text_list programs;   /* core.fsmonitor */
    char *work_tree;             /* core.worktree, which may be relative to the git directory */
    struct git_preferences preferences;
    bool conditional; /* only git can tell whether those are right */
    bool incomplete;  /* there was more than any real configuration has */
};

/* Each adds to what was read before, following includes. */
void git_settings_read_global(struct git_settings *settings);
void git_settings_read(struct git_settings *settings, const char *path);

void git_settings_clear(struct git_settings *settings);
#define scoped_git_settings __attribute__((cleanup(git_settings_clear)))
