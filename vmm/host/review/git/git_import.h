/* Bringing a guest's commits into the host's repository, as a branch. For any thread. */
#pragma once

#include "vmm/host/review/git/git_refs.h"
#include "vmm/shared/paths/rules.h"

struct git_caution {
    char *path;
    const char *hazard; /* as from hazard_find */
};

struct git_import {
    struct packs *packs;
    struct item base, guest;
    const char *workspace;         /* canonical */
    struct classifier *classifier; /* optional; checking a commit out would replace a hidden one */
    const struct path_rules *rules;
    const char *scratch; /* an absolute path: a directory to create, use and remove */
    const char *branch;
    bool force; /* move the branch even if that is no fast-forward, unless it is checked out */
    bool is_base_imported;
    bool expects_commits; /* the guest has some that the host lacks */

    /* Results. The counts are of what was new to the host. */
    size_t commit_count, submodule_commit_count, lfs_object_count;
    struct git_caution *cautions; /* by path, one for each */
    size_t caution_count;
    struct git_name tip, previous; /* of the branch; the second is empty if it is new */
};

/*
 * The commit that an import of `branch` would bring from `guest`: its branch of that name if it
 * has one, else its HEAD. A branch that is still as `base` gave it yields to a HEAD that is not.
 * False if there is no commit.
 */
bool git_import_resolve(struct packs *packs, const struct item *base, const struct item *guest,
                        const char *branch, struct git_name *commit);

/*
 * Checks everything, then copies what the host lacks, and last makes or moves the branch. The work
 * tree, the index and HEAD are left alone. Clear `import` after a failure too.
 */
bool git_import_run(struct git_import *import, struct error *error);

/*
 * Moves the branch back from `tip` to `previous`, or with none deletes it, and keeps `tip` under
 * refs/cordon/. If the branch is no longer at `tip`, it sets `moved` instead.
 */
bool git_import_undo(const char *workspace, const char *branch, const char *tip,
                     const char *previous, bool *moved, struct error *error);
void git_import_clear(struct git_import *import);
