/* Git's names for objects and references, and finding a file of a git directory in a tree. */
#pragma once

#include "vmm/shared/packs/packs.h"

enum {
    GIT_REF_NAME_LIMIT = 1024
};

/* The length of the object name that `text` starts with, in either of git's hashes; or 0. */
size_t git_name_length(const char *text);
/* Whether it is such a name, and nothing more. */
bool git_is_name(const char *text);

/* Enough of git's rules that a name below refs/ is safe as a path, and on a line of text. */
bool git_ref_is_valid_name(const char *name);
/* An object's name, or "ref: " and a valid one of a reference. */
bool git_ref_is_valid_value(const char *value);
/* The reference that a value names, or NULL if it is not symbolic or is NULL. */
const char *git_ref_target(const char *value);

/* What is at `path` below `directory`. What cannot be read is absent. */
struct item git_file_find(struct packs *packs, const struct item *directory, const char *path);

void git_put_line(struct wire_writer *lines, const char *prefix, const char *text);
/* Cuts the next line off a text, or returns NULL at its end. */
char *git_next_line(char **rest);
