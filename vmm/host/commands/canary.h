/* Files that `cordon verify` plants in a share, and takes away again. */
#pragma once

#include <sys/stat.h>

#include "vmm/base/text.h"

/* A path that the glob is likely to match, with `word` for its wildcards. Allocated. */
char *canary_sample(const char *pattern, const char *word);

/* Paths are relative to `root`, and never followed through a symbolic link. */
struct canary {
    int root;                 /* borrowed */
    struct text_list created; /* in order: directories, then the file */
};

bool canary_look(int root, const char *path, struct stat *status);

/* Describes the regular file at `path`, which it creates, with any parents, if there is none. */
bool canary_plant(struct canary *canary, const char *path, struct stat *status);

/* Deletes whatever is in `created`. */
void canary_remove(struct canary *canary);
