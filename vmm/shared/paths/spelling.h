/* The other spellings by which some filesystems find a file. Paths are as in rules.h. */
#pragma once

#include <stdbool.h>

/*
 * Rewrites `text`, never longer, so that names which such a filesystem takes for one are equal:
 * lower case, no accents or ligatures, and no dots or spaces at the end of a name.
 */
void spelling_fold(char *text);

/* Whether a directory on the way to `path`, which need not exist, ignores case or may do so. */
bool spelling_is_ignored(int root, const char *path);

/* Whether `path` reaches a file by a short name of FAT's, such as GIT~1, that no listing shows. */
bool spelling_is_short_name(int root, const char *path);
