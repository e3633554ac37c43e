/*
 * Bringing the host's git state to a guest. The trees are a sandbox's: its base, what its guest
 * has, and the host as it was just pinned. Nothing else of a sync looks inside a `.git`.
 */
#pragma once

#include "vmm/shared/packs/edits.h"

struct git_sync {
    struct packer *packer;
    const char *workspace; /* on the host */
    /* Absolute: a directory to create, use and remove. With NULL, packs are delivered whole. */
    const char *scratch;
    struct item base, guest, host;
    bool is_explicit; /* repositories that the host has not changed get host/NAME too */

    /*
     * Results, for paths at or below a `.git` directory. `for_guest` holds files, links, empty
     * directories and removals of single entries, in the order in which to carry them out.
     */
    struct edits for_guest;
    /* Laid over `host`, these give each `.git` of the next base: what the guest has been given. */
    struct edits for_base;
    /* Some repository has commits or staged changes of the guest's own, and keeps its HEAD. */
    bool has_own_work;
};

/*
 * Covers every `.git` directory that differs between `base` and `host`, and leaves the packer
 * flushed. The guest gets the new objects, and the host's branches as refs/remotes/host/NAME.
 * Where it has no work of its own, it also gets the host's HEAD, index and other references.
 *
 * Call it even if only the guest's `.git` differs from the base: it finds `has_own_work`.
 */
bool git_sync_plan(struct git_sync *sync, struct error *error);
void git_sync_clear(struct git_sync *sync);
