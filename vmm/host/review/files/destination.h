/* The host's side of a branch: its directory, how what is read through looked, and the rules. */
#pragma once

#include "vmm/host/project/tracking.h"
#include "vmm/host/review/files/version.h"
#include "vmm/shared/paths/baseline.h"
#include "vmm/shared/paths/rules.h"

struct change;

struct destination_description {
    const char *path; /* canonical; NULL if the project has gone */
    const char *baseline_path;
    const struct path_rule_lists *rules;
    const struct text_list *private_paths; /* Cordon's own files; those that are missing are fine */
};

struct destination {
    char *path; /* or NULL */
    int root;   /* or -1 */
    struct path_rules *rules;
    struct tracking *tracking;            /* owned; NULL if no credentials are hidden */
    const struct path_rules *other_rules; /* borrowed: those of a second branch, or NULL */
    struct stat *private_files;
    size_t private_count;
    char *baseline_path;
    struct baseline *baseline; /* NULL until it is needed */
};

struct destination *destination_open(const struct destination_description *description,
                                     struct error *error);
void destination_destroy(struct destination *destination);
DEFINE_CLEANUP(destination)

/* Whether the path is denied, or one of Cordon's own files is there. */
bool destination_withholds(const struct destination *destination, const char *path, bool *withheld,
                           struct error *error);
/* Whether the host has a credential there, of which the guest has not been given all. */
bool destination_hides(const struct destination *destination, const char *path);
/* The rule that forbids writing the change, or NULL. */
const char *destination_protection(const struct destination *destination,
                                   const struct change *change);

/* These two are for paths that are read through, where attributes are all that is known. */

/* Whether the guest can have seen something at `path`. */
bool destination_was_seen(struct destination *destination, const char *path, bool *seen,
                          struct error *error);
/*
 * `moved`: the host's version is no longer the one on which the guest built. `original`: the
 * guest's is merely what it was given, however the host's has changed since.
 */
bool destination_judge(struct destination *destination, const struct version *host,
                       const struct version *guest, bool *moved, bool *original,
                       struct error *error);
