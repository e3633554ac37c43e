/* The host's side of a branch: its directory, how that looked to the guest, and the rules. */
#pragma once

#include "devices/fs/baseline.h"
#include "devices/fs/rules.h"
#include "vmm/review/version.h"

struct destination_description {
    const char *path;        /* canonical */
    const char *frozen_path; /* in copy mode; otherwise NULL */
    const char *baseline_path;
    const char *created_path; /* where `created` is kept; to be dropped with the changes */
    const struct path_rule_lists *rules;
    const struct text_list *private_paths; /* Cordon's own files; those that are missing are fine */
};

struct destination {
    char *path;
    int root;
    int frozen; /* or -1 */
    struct baseline *baseline;
    struct path_rules *rules;
    struct stat *private_files;
    size_t private_count;
    /*
     * What earlier applies created in copy mode, in path_compare's order. The frozen copy lacks
     * these, so when the guest deletes one the overlay keeps no trace of it.
     */
    struct text_list created;
    char *created_path;
};

struct destination *destination_open(const struct destination_description *description,
                                     struct error *error);
void destination_destroy(struct destination *destination);
DEFINE_CLEANUP(destination)

/* Before an apply that will create these. `created` has them from the next opening on. */
bool destination_note_created(const struct destination *destination, const struct text_list *paths,
                              struct error *error);

/* Whether this file or directory on the host is one of Cordon's own. */
bool destination_is_private(const struct destination *destination, const struct version *host);

/* Whether the guest can have seen something at `path`. */
bool destination_was_seen(const struct destination *destination, const char *path, bool *seen,
                          struct error *error);

/* Whether the guest's version is merely what it was given, however the host's has changed since. */
bool destination_is_original(const struct destination *destination, const struct version *guest,
                             const struct version *host, bool *original, struct error *error);

/* Whether the host's version is no longer the one on which the guest built. */
bool destination_has_moved(const struct destination *destination, const struct version *host,
                           bool *moved, struct error *error);
