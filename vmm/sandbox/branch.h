/*
 * A branched workspace, in the modes branch and copy. The guest keeps its changes on a disk of
 * their own, which the host never parses.
 */
#pragma once

#include "vmm/sandbox/sandbox.h"

/* In a sandbox's directory: how the host's files looked when first served (fs/baseline.h). */
#define FILE_BASELINE "baseline"
/* The changes to the base that the guest and the user have been told of. */
#define FILE_MOVED "moved"
/* The export of a sandbox that is not running, which stands until it runs again. */
#define FILE_EXPORT "export"
/* A directory there that belongs to the review, and is dropped with the changes. */
#define FILE_REVIEW "review"
/* In it, only while a review runs: the changes as they arrive, and the guest's git objects. */
#define FILE_REVIEW_SPOOL "exported"
#define FILE_REVIEW_OBJECTS "objects"

/* Fails, with the reason, unless the sandbox has a branch. */
bool branch_check(const struct sandbox *sandbox, struct error *error);

/* Asks a running guest. With `settle`, its changes are also made whole on its disk. */
bool branch_query(struct sandbox *sandbox, bool settle, bool *changed, struct error *error);

/* False only if the branch surely holds no changes. Boots nothing. */
bool branch_may_have_changes(struct sandbox *sandbox);

/*
 * Writes the guest's account of its changes (vmm/guest/changes.h) to `spool`. If the sandbox is
 * not running, a helper machine reads a throwaway copy of the disk. Needs SANDBOX_CHANGE.
 */
bool branch_export(struct sandbox *sandbox, int spool, struct error *error);

/* In copy mode, the directory that holds the project as it was frozen; otherwise NULL. Allocated.
 */
char *branch_frozen_path(const struct sandbox *sandbox);

/* Takes these paths of the workspace, as they are now, for the branch's base. */
bool branch_note_applied(struct sandbox *sandbox, const struct text_list *paths,
                         struct error *error);

/* If the base has moved: warns, naming the files, and has the running guest look again. */
bool branch_follow_base(struct sandbox *sandbox, struct error *error);

/* Needs SANDBOX_CHANGE. What a `run` left is removed altogether. */
bool branch_discard(struct sandbox *sandbox, struct error *error);

/* Ends a transient sandbox's machine, but keeps it for a week if it has changes. */
bool branch_keep_if_changed(struct sandbox *sandbox, bool *kept, struct error *error);
