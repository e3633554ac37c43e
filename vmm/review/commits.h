/* Bringing a guest's commits into the host's repository. */
#pragma once

#include <git2.h>

#include "vmm/review/changeset.h"
#include "vmm/review/destination.h"

struct commit_import {
    git_oid head;
    const char *branch;
    bool force;          /* move the branch if it exists, unless it is checked out */
    const char *scratch; /* a directory to create, use and remove */
    size_t commit_count; /* set to how many were new to the host */
};

/*
 * Copies what `head` needs and the host lacks, and then makes the branch. The work tree, the index
 * and HEAD are left alone. Of the guest's repository only loose objects and packs are read.
 *
 * Meanwhile the memory of the whole process is limited, so this is not for a server.
 */
bool commits_import(struct commit_import *import, const struct destination *destination,
                    const struct changeset *changeset, struct error *error);
