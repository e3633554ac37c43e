/*
 * A git directory in a tree, which may be a guest's. The jailed reader parses its files, and git
 * itself is never shown it. If the reader fails, they count as unreadable: see reader_check.
 */
#pragma once

#include "vmm/shared/review/git_names.h"

#define GIT_BRANCHES "refs/heads/"
/* Where a guest has the host's branches. */
#define GIT_HOST_BRANCHES "refs/remotes/host/"

/* An object's name in hexadecimal, in either of git's hashes. */
struct git_name {
    char text[64 + 1];
};

/* Whether something other than a directory is on the way to `path`. */
bool git_file_is_blocked(struct packs *packs, const struct item *directory, const char *path);

/*
 * The path in `root` of a work tree's git directory: its `.git`, or where that file points. NULL
 * if that is no directory in the tree. Allocated.
 */
char *git_directory_locate(struct packs *packs, const struct item *root, const char *work_tree);

/* In bytes, as the git directory's configuration says. */
size_t git_directory_hash_size(struct packs *packs, const struct item *directory);

/* Whether their indexes stage the same. One that cannot be read is like no other. */
bool git_staged_same(struct packs *packs, const struct item *first, const struct item *second);

struct git_ref {
    char *name;
    char *value; /* an object's name, or "ref: " and another reference's */
    bool is_loose, is_packed;
};

/* Zeroed, it is empty. */
struct git_refs {
    struct git_ref *items; /* by name; HEAD is one */
    size_t count;
    bool is_partial; /* some could not be read */
};

void git_refs_load(struct git_refs *refs, struct packs *packs, const struct item *directory);
void git_refs_clear(struct git_refs *refs);
#define scoped_git_refs scoped(git_refs_clear)

/* These borrow, and return NULL for none. The last follows symbolic references to an object. */
const struct git_ref *git_refs_find(const struct git_refs *refs, const char *name);
const char *git_refs_value(const struct git_refs *refs, const char *name);
const char *git_refs_resolve(const struct git_refs *refs, const char *name);
