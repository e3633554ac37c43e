/* What one of the guest's repositories is to become at a sync. */
#pragma once

#include "vmm/host/review/git/git_work.h"
#include "vmm/shared/packs/edits.h"

struct git_follow {
    const struct git_sides *sides;
    struct packer *packer;
    const char *scratch; /* as in struct git_sync */
    bool keeps_head;     /* the guest has work of its own */

    struct item base, guest; /* results: the new git directories */
    bool moves_head;         /* HEAD, its branch or the index changes */
};

/* All three sides are directories. Leaves the packer flushed. */
bool git_follow_host(struct git_follow *follow, struct error *error);
