/* The host directories that together make one directory of a guest's repository. */
#pragma once

#include "vmm/host/project/git_place.h"
#include "vmm/host/project/pinner.h"

enum git_source_role {
    GIT_SOURCE_WHOLE,
    GIT_SOURCE_OWN, /* a linked worktree has these two */
    GIT_SOURCE_COMMON,
};

struct git_source {
    int fd;
    enum git_source_role role;
    char *alias; /* the path by which deny rules may also know it, or NULL */
};

/* Zeroed, it is empty. Where two have the same name, the earlier counts. */
struct git_sources {
    struct git_source *items;
    size_t count;
};

/* Takes over `fd`, and copies `alias`. */
void git_sources_add(struct git_sources *sources, int fd, enum git_source_role role,
                     const char *alias);
void git_sources_clear(struct git_sources *sources);
#define scoped_git_sources scoped(git_sources_clear)

/* Adds the git directories of a proven place. False if one is hidden, denied or unreadable. */
bool git_sources_open(struct git_sources *sources, const struct pinner *pinner,
                      const struct git_place *place);

/* Adds the alternates of its objects, less those that a guest may have named. */
void git_sources_add_alternates(struct git_sources *sources, const struct pinner *pinner,
                                const struct git_place *place);
