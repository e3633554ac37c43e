/* What the commits in a quarantine change, path by path. */
#pragma once

#include "vmm/host/review/git/git_quarantine.h"
#include "vmm/host/review/git/git_refs.h"

/* A mode of 0 means absent. */
struct git_change {
    const char *path;
    mode_t old_mode, new_mode;
    struct git_name old, new;
};

enum {
    GIT_SUBMODULE_MODE = 0160000
};

typedef bool git_change_visitor(void *context, const struct git_change *change,
                                struct error *error);

/*
 * Visits each change of each commit that neither the host nor the base refers to. Of a merge, it
 * leaves out what merely carries over the change that the other side made.
 */
bool git_changes_visit(const struct git_quarantine *quarantine, git_change_visitor *visit,
                       void *context, struct error *error);
