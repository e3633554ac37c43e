/* Pinning a project: making a tree (vmm/shared/packs/item.h) of it as a guest may see it. */
#pragma once

#include "vmm/host/project/tracking.h"
#include "vmm/shared/packs/packer.h"
#include "vmm/shared/paths/rules.h"

/* A larger file is read through, unless the pin is whole. */
enum {
    PIN_FILE_LIMIT = 64 << 20
};

struct pin_request {
    const char *directory;                /* canonical */
    const struct path_rules *rules;       /* what they deny is left out, under any name */
    const struct text_list *hidden_paths; /* Cordon's own directories, which are left out too */
    struct tracking *tracking;            /* optional: so are the credentials that it finds */
    struct text_list *left_out; /* optional: is given their paths, perhaps several times */
    bool whole;                 /* nothing is read through */
    bool verbatim;              /* `.git` is a name like any other */

    /* Optional. Given each directory, and each file that has several names, before it is read. */
    void (*entering)(void *context, int fd);
    /* Optional. Called often; if it returns false the pin fails, with the code ECANCELED. */
    bool (*progress)(void *context, uint64_t files, uint64_t bytes_read);
    void *context;
};

/*
 * Replaces `root`, an earlier pin of the same request or absent, and flushes the packer. No file
 * is read whose attributes are still as `root` has them. If the project changes meanwhile it is
 * walked again, so the result is the project as it was at one instant, unless it never stands
 * still. No symbolic link is followed; devices, FIFOs and sockets are left out.
 */
bool pin_project(struct packer *packer, const struct pin_request *request, struct item *root,
                 struct error *error);

/* Likewise for what is at one path of the project, which may leave `item` absent. */
bool pin_path(struct packer *packer, const struct pin_request *request, const char *path,
              struct item *item, struct error *error);
