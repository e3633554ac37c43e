/* Reviewing a branch: diff, apply, sync and undo. */
#pragma once

#include <stdio.h>

#include "vmm/base/wire.h"
#include "vmm/host/interface/runtime.h"

struct hunk_question {
    const char *path;
    const char *hazard;  /* how the file could come to run on the host, or NULL */
    size_t index, count; /* of its hunks, as `diff` prints them; 0 of 1 for a whole file */
    const struct wire_writer *text; /* the hunk, or the file's patch: any bytes */
};

typedef bool hunk_chooser(void *context, const struct hunk_question *question);

struct review_request {
    const char *name;       /* of the sandbox */
    const char *workspace;  /* the project's new place, to be recorded; or NULL */
    bool is_resolved;       /* it was authorised as it is, so no link may lead elsewhere */
    bool is_secret;         /* the client does not know it */
    bool only_if_moved;     /* refuse that while the old place exists */
    struct text_list paths; /* borrowed; as `diff` prints them; empty for everything */
    bool ignored;           /* git-ignored files too */
    bool git_directory;     /* the inside of .git too */
    bool doubtful;          /* also what may have been half written when the guest stopped */

    /* The reader is not who decides what is applied, so the changes last shown stay. */
    bool aside;

    /* For applying. */
    bool force;
    bool conflict_markers;
    hunk_chooser *choose; /* NULL: all hunks. The sandbox is not locked while it is asked */
    bool (*check_choice)(void *context,
                         struct error *error); /* optional; after the last question */
    void *context;
    bool shows_hunks; /* to the person who decides, so it does not matter what `diff` showed */
};

/* The changes that one of the next three found. Each of them takes a new one. */
struct review;
struct review *review_create(void);
void review_destroy(struct review *review);
DEFINE_CLEANUP(review)

/*
 * From the base to the guest. Unless `aside`, these become the changes last shown. In these two a
 * name may be NAME@K, which is always aside.
 */
bool review_show(struct review *review, struct runtime *runtime,
                 const struct review_request *request, struct error *error);

/* From the branch to another of the same workspace. Neither counts as shown. */
bool review_compare(struct review *review, struct runtime *runtime,
                    const struct review_request *request, const char *other, struct error *error);

/* Merges the changes last shown, or with none the present ones, into the workspace, and measures
 * them. */
bool review_apply(struct review *review, struct runtime *runtime,
                  const struct review_request *request, struct error *error);

struct review_tally {
    bool has_commits; /* that the host's repository lacks */
    size_t applied;   /* changes, of which some may have been there already */
    size_t unshown;   /* changes that an apply left, as `diff` was given other paths */
    uint64_t bytes;   /* of both versions of the changed files, each counted up to 4 GiB */
    /* As report_summary totals them. The lines need review_measure. */
    size_t files, insertions, deletions;
};
struct review_tally review_count(const struct review *review);

/* Counts the lines of the changes, which review_describe and report_summary need. */
bool review_measure(struct review *review, struct error *error);

/* What `diff --json` prints. docs/review.md lists the members. */
json_t *review_describe(const struct review *review, bool with_patches, struct error *error);

#define REPORT_CRASHED "the sandbox crashed, so what it wrote in its last seconds may be missing"

/* How to print the changes of a review. */
struct report {
    const struct comparison *comparison; /* from review_comparison */
    FILE *stream;
    bool escape; /* control characters in a patch, which is then no longer fit to apply */
    bool color;
    void (*notify)(const char *message); /* given printable lines */
    const char *settlement;              /* after an apply: what became of a conflict */
};

const struct comparison *review_comparison(const struct review *review);

bool report_patch(const struct report *report, struct error *error);

/* A part of a patch, escaped. */
void report_text(const struct report *report, const struct wire_writer *text);

/* A line for each path, and a total. */
void report_summary(const struct report *report);

/* Notifies of what needs a second look, and of what was left out. */
void report_notes(const struct report *report);

/*
 * Brings the guest's branch of that name, or its HEAD, to the host as that branch. Returns what
 * `apply --git-branch --json` prints.
 */
json_t *review_apply_commits(struct runtime *runtime, const struct review_request *request,
                             const char *git_branch, struct error *error);

/* Merges the host's present state into the sandbox. Returns what `sync --json` prints. */
json_t *review_sync(struct runtime *runtime, const struct review_request *request,
                    struct error *error);

/*
 * Likewise with the state that was last pinned, but only if that is safe. Otherwise it changes
 * nothing, and fails with the reason and the code EBUSY, or EAGAIN if waiting would not help.
 */
bool review_follow(struct runtime *runtime, const char *name, struct error *error);

/* What `cordon-review follow` exits with if it did not sync, having printed why. */
enum {
    FOLLOW_BLOCKED = 3,
    FOLLOW_BUSY = 4
};

struct undo_step;

struct undo_request {
    /* One of these says whose step; with neither, the last typed in or for `runtime->typed_in`. */
    const char *name, *identifier;
    /* For an agent or a client: refuse a step that a person took, and with the second an apply. */
    bool only_untyped, spares_host;
    const char *name_for_aside; /* for any kept work that it has to publish; optional */
    /* Optional. Has the last word, once the step is locked and before any sandbox is. */
    bool (*admit)(void *context, const struct undo_step *step, struct error *error);
    void *context;
};

/*
 * Takes back the last step. Returns what `undo --json` prints. If there is none the code is ENOENT,
 * and if the request may not take it back, EPERM.
 */
json_t *review_undo(struct runtime *runtime, const struct undo_request *request,
                    struct error *error);

/* The steps that it would take back, newest first. */
json_t *review_list_undoable(struct runtime *runtime, const struct undo_request *request,
                             struct error *error);

/* Whether removing the sandbox would lose more than ignored files and git's housekeeping. */
bool review_find_unapplied(struct runtime *runtime, const char *name, bool *unapplied,
                           struct error *error);

/* What `cordon-review unapplied` exits with if so. */
enum {
    KEPT_STATUS_UNAPPLIED = 3
};

/* Finishes or undoes an interrupted apply, if there is one, and says which. */
bool review_recover(struct runtime *runtime, struct error *error);
