/*
 * The one interface to reviewing a branch, for every front end. Call library_start first.
 * Each function takes and releases the locks that it needs.
 */
#pragma once

#include <jansson.h>

#include "vmm/review/comparison.h"
#include "vmm/sandbox/runtime.h"

struct review_request {
    const char *name;   /* of the sandbox */
    bool ignored;       /* git-ignored files too */
    bool git_directory; /* the inside of .git too */
    /* The reader is not who decides what is applied, so the changeset last shown stays. */
    bool aside;
    /* For applying. */
    struct text_list paths; /* borrowed; as `diff` prints them; empty for everything */
    bool force;
};

/* A changeset, and what it is laid against. */
struct review_branch {
    struct destination *destination;
    struct changeset changeset;
    struct comparison comparison;
};

/* Zeroed, it is empty. vmm/review/report.h prints it. */
struct review {
    struct comparison comparison;     /* with the changes that were asked for selected */
    bool has_commits;                 /* that the host's repository lacks */
    struct text_list applied;         /* the paths that were written or removed */
    struct review_branch branches[2]; /* hold what `comparison` borrows */
};

void review_clear(struct review *review);
#define scoped_review scoped(review_clear)

/* The branch against the host's directory. Unless `aside`, it becomes the one last shown. */
bool review_show(struct review *review, struct runtime *runtime,
                 const struct review_request *request, struct error *error);

/* From the branch to another of the same workspace. Neither counts as shown. */
bool review_compare(struct review *review, struct runtime *runtime,
                    const struct review_request *request, const char *other, struct error *error);

/* Writes the changeset last shown, or with none the present one. The result is measured. */
bool review_apply(struct review *review, struct runtime *runtime,
                  const struct review_request *request, struct error *error);

/* As report_describe, with whether there are commits. */
json_t *review_describe(const struct review *review, bool with_patches, struct error *error);

/* Makes a git branch of the guest's HEAD, and counts the commits that were new to the host. */
bool review_apply_commits(struct runtime *runtime, const struct review_request *request,
                          const char *git_branch, size_t *count, struct error *error);

/* Whether removing the sandbox would lose more than ignored files and git's housekeeping. */
bool review_find_unapplied(struct runtime *runtime, const char *name, bool *unapplied,
                           struct error *error);

/* Finishes or undoes an interrupted apply, if there is one, and says which. */
bool review_recover(struct runtime *runtime, struct error *error);
