/* The objects that some of a guest's commits need and the host lacks, verified and held apart. */
#pragma once

#include "vmm/host/review/git/git_command.h"

struct git_quarantine {
    struct packs *packs;
    struct item base, guest; /* git directories; the base's may be absent */
    bool is_base_imported;
    struct git_site host;
    struct text_list tips; /* the commits; owned */

    /* Results. */
    char *common_directory; /* the host's, which its worktrees share; absolute */
    struct git_jail *jail;
    char *directory;            /* of `clean` */
    struct git_site clean;      /* a repository with those objects and the host's */
    struct wire_writer range;   /* for --stdin: the tips, less all that the host refers to */
    struct wire_writer objects; /* in that range, as lines of "NAME TYPE SIZE PATH" */
    size_t commit_count;
};

/*
 * Makes `directory`, for the caller to remove. `total_size` counts the bytes of all quarantines of
 * one import against its limit.
 */
bool git_quarantine_fill(struct git_quarantine *quarantine, const char *directory,
                         uint64_t *total_size, struct error *error);

/* Copies the objects to the host's repository, in one pack, so all at once or not at all. */
bool git_quarantine_release(const struct git_quarantine *quarantine, struct error *error);

void git_quarantine_clear(struct git_quarantine *quarantine);

/* Puts the verdict on the guest's commits before the message of a git command that read them. */
bool git_quarantine_failure(struct error *error);
