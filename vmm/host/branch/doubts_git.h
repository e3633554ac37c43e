/*
 * A git reference that is in doubt would fall back to the base's, and take every earlier commit of
 * the guest's with it. Its log tells of those. Only for doubts.c.
 */
#pragma once

#include "vmm/shared/packs/packer.h"

struct doubts_git {
    struct packer *packer;
    struct item written; /* the guest's tree, doubts and all */
    struct item whole;   /* and without them */
    uint64_t loaded;     /* bytes of logs so far */
};

/*
 * If `doubted`, at `path`, is a reference: makes `mended` its newest value whose commit is whole.
 * Otherwise, or if there is none, `mended` is absent.
 */
bool doubts_git_mend_ref(struct doubts_git *git, const char *path, const struct item *doubted,
                         struct item *mended, struct error *error);
