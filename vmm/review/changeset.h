/* A guest's stored account of its changes (vmm/guest/changes.h), checked from end to end. */
#pragma once

#include "vmm/review/version.h"

struct changeset_entry {
    struct version version; /* absent if it was removed */
    bool whole;             /* a directory from which whatever is not listed is gone */
};

/* Zeroed, it is empty. */
struct changeset {
    /* In path_compare's order, none twice, and each below a directory that is among them. */
    struct changeset_entry *entries;
    size_t count;
    void *mapping;
    size_t size;
};

/* The file must not change afterwards. */
bool changeset_load(struct changeset *changeset, int fd, struct error *error);
void changeset_clear(struct changeset *changeset);

const struct changeset_entry *changeset_find(const struct changeset *changeset, const char *path);

/* Whether the guest has anything other than the base's file at `path`. */
bool changeset_covers(const struct changeset *changeset, const char *path);
