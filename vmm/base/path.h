/* Paths within a tree: relative, with single slashes and no dot entries. */
#pragma once

#include "vmm/base/error.h"

/* strcmp's order for each name in turn, so that a directory's contents follow it directly. */
int path_compare(const char *first, const char *second);

/* Whether `path` is `directory` or lies below it. The root is "". */
bool path_is_within(const char *path, const char *directory);

/* Whether any of its names is `.git`. */
bool path_is_in_git(const char *path);
/* Whether it is among the objects of git, or of Git LFS, inside a `.git`. */
bool path_is_git_object(const char *path);
/* Whether it has no empty name and no dot entry. "" has none. */
bool path_is_plain(const char *path);
/* The number of its slashes. */
int path_depth(const char *path);
const char *path_last_name(const char *path);

/* These three allocate. */
char *path_parent(const char *path);
char *path_join(const char *directory, const char *name);
char *path_printable(const char *path);

/* Fails with "cannot VERB PATH", and errno's description. */
bool path_failure(const char *verb, const char *path, struct error *error);
