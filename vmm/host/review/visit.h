/* What every operation of review.h starts with. */
#pragma once

#include "vmm/host/branch/branch.h"
#include "vmm/host/review/files/merge.h"
#include "vmm/host/review/files/selection.h"
#include "vmm/host/review/review.h"
#include "vmm/host/saves/snapshots.h"

/* In a sandbox's FILE_REVIEW: an interrupted apply was finished, but for the paths listed here. */
#define FILE_RECOVERED "recovered"

/* A sandbox that is ours alone, and what the request asks of its changes. */
struct visit {
    struct sandbox sandbox;
    struct review_branch *branch; /* the caller's, as its comparisons outlive the visit */
    char *directory;              /* its FILE_REVIEW */
    struct selection selection;
    struct snapshot checkpoint; /* if one is looked at in place of the present */
    struct entry edits;         /* of that */
    bool pauses;                /* at the end */
};

#define VISIT_EMPTY                                                                                \
    ((struct visit){.sandbox = SANDBOX_CLOSED, .checkpoint = SNAPSHOT_CLOSED, .edits = ENTRY_EMPTY})
#define scoped_visit scoped(visit_end)

/* Locks the sandbox, and takes note of a moved project. */
bool visit_begin(struct visit *visit, struct runtime *runtime, const char *name,
                 const struct review_request *request, struct error *error);
/* Likewise only to look, so that `reference` may be NAME@K. */
bool visit_begin_looking(struct visit *visit, struct runtime *runtime, const char *reference,
                         const struct review_request *request, struct error *error);
/* Only its guest can write to a branch, so this starts it. A paused one is paused again later. */
bool visit_wake(struct visit *visit, struct error *error);
/* Opens the base and the destination, into the empty `branch`. */
bool visit_open(struct visit *visit, struct review_branch *branch, struct error *error);
/* Lets others at the sandbox before the end. Its record can still be read. */
void visit_release(struct visit *visit);
void visit_end(struct visit *visit);

void review_branch_clear(struct review_branch *branch);

/* Reads the whole of the guest's tree. */
bool visit_read(struct visit *visit, struct error *error);

/* From the base to `guest`, with classes assigned and the request's changes selected. */
bool visit_compare(struct visit *visit, const struct item *guest, struct comparison *comparison,
                   struct error *error);

/* Whether the guest, as it was read, has commits that the host lacks. */
bool visit_finds_commits(const struct visit *visit);

/* A merge of `changes` into the host's directory, which is yet to be run. */
struct merge visit_plan_merge(struct visit *visit, struct comparison *changes);

/* `root`, from the base's packs. */
struct tree visit_tree(const struct visit *visit, const struct item *root);
