/* The inside of a review (interface/review.h). */
#pragma once

#include <jansson.h>

#include "vmm/host/interface/review.h"
#include "vmm/host/review/files/hunks.h"
#include "vmm/host/sandbox/base.h"
#include "vmm/host/store/runtime.h"

/* A sandbox's trees, and what they are laid against. */
struct review_branch {
    struct base *base;
    struct destination *destination;
};

/* Zeroed, it is empty. vmm/host/review/files/report.h prints it. */
struct review {
    struct comparison comparison; /* with the changes that were asked for selected */
    bool has_commits;             /* that the host's repository lacks */
    size_t applied;               /* changes, of which some may have been there already */
    size_t unshown;               /* changes that an apply left, as `diff` was given other paths */
    struct review_branch branches[2]; /* hold what `comparison` borrows */
};

void review_clear(struct review *review);
#define scoped_review scoped(review_clear)

/*
 * Two steps that find what a sandbox has changed since `earlier`, which is from review_show of it
 * or of another fork from the same instant. Only the second uses `earlier`, and `review` then
 * borrows from it. Nothing counts as shown.
 */
bool review_read(struct review *review, struct runtime *runtime, const char *name,
                 struct error *error);
bool review_compare_with_earlier(struct review *review, const struct review *earlier,
                                 struct error *error);
