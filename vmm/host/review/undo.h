/* The kinds of step (vmm/host/sandbox/undo_steps.h) that need a merge or git. Private to this
 * folder. */
#pragma once

#include "vmm/host/review/git/git_import.h"
#include "vmm/host/review/writing.h"

/* Each of these publishes the closed `step`, before what it describes is carried out. */
bool undo_apply_prepare(struct undo_step *step, struct visit *visit, const struct writing *writing,
                        struct error *error);
/* `deliveries` are for the guest as it was just read, and lead to `next_base`. */
bool undo_sync_prepare(struct undo_step *step, struct visit *visit, const struct edits *deliveries,
                       struct error *error);

/* Afterwards, as git's own log of the branch is there if this fails. */
void undo_commits_note(const struct sandbox *sandbox, const struct git_import *import);

/* What became of one step. Zeroed, it is empty. */
struct undone {
    struct text_list sandboxes;  /* that have it undone */
    struct text_list left_alone; /* paths that the user has edited since */
    char *aside; /* the name of a sandbox that holds work which had no other place */
    char *summary;
    const char *name_for_aside; /* the request's */
};

void undone_clear(struct undone *undone);

/* Each of these takes back a locked step, and erases it. */
bool undo_apply(const struct undo_step *step, struct runtime *runtime, struct undone *undone,
                struct error *error);
bool undo_commits(const struct undo_step *step, struct undone *undone, struct error *error);
/* A sync or a discard. */
bool undo_in_guest(const struct undo_step *step, struct runtime *runtime, struct undone *undone,
                   struct error *error);

/* Publishes these roots of the step as kept work, and names it in `undone`. */
bool undo_keep_aside(const struct undo_step *step, struct runtime *runtime, struct packs *packs,
                     const struct roots *roots, struct undone *undone, struct error *error);
