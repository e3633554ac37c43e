/*
 * What `cordon undo` can take back. Each step is a directory, laid out like a sandbox's, with a
 * FILE_STEP besides. After a removal or a rollback it is the very directory that the sandbox had.
 * Otherwise it has the sandbox's record, links to its packs, and its roots before and after.
 *
 * A step counts from the moment at which FILE_STEP is on this shelf. It is used under its lock.
 */
#pragma once

#include "vmm/host/sandbox/base.h"

#define SHELF_UNDO "undo"
/* Holds the journal of an apply in progress. */
#define SHELF_APPLYING "applying"
#define FILE_STEP "step.json"

enum {
    UNDO_KEPT_SECONDS = 7 * 24 * 3600
};

enum undo_kind {
    UNDO_APPLY,   /* in its roots, `host` has only the paths that were written */
    UNDO_COMMITS, /* `apply --git-branch`; it has no trees */
    UNDO_SYNC,
    UNDO_DISCARD,
    UNDO_ROLLBACK,
    UNDO_REMOVAL,
    UNDO_REMAINS, /* files that no undo can put back, for the user to read */
};

struct undo_step {
    struct entry entry;
    enum undo_kind kind;
    char *name, *identifier, *workspace; /* the sandbox's */
    char *typed_in; /* as in struct runtime; without it, the step is found only by name */
    char *group;    /* shared by the removals of one command; or NULL */
    bool has_work, was_running;
    json_t *details; /* the kind's own; or NULL */
};

#define UNDO_STEP_CLOSED ((struct undo_step){.entry.lock = -1})
void undo_step_close(struct undo_step *step);
#define scoped_undo_step scoped(undo_step_close)

/* The command that it takes back. */
const char *undo_kind_name(enum undo_kind kind);

/* Fills in a closed step, which has no directory yet. */
void undo_step_describe(struct undo_step *step, enum undo_kind kind, const struct sandbox *sandbox);
/* Writes its FILE_STEP into `entry`, which is to become its directory. */
bool undo_step_write(const struct undo_step *step, const struct entry *entry, struct error *error);
/* Moves a locked directory to the shelf, as the newest step of that sandbox. */
bool undo_step_shelve(struct entry *entry, const struct runtime *runtime, const char *identifier,
                      struct error *error);

/* Stages a described step, with the sandbox's record and, unless `base` is NULL, its packs. */
bool undo_step_stage(struct undo_step *step, const struct sandbox *sandbox, struct base *base,
                     struct error *error);
/* For a staged step, whose packs `own` is attached to. Flushes its packer. */
bool undo_step_keep_roots(struct base *own, const struct roots *before, const struct roots *after,
                          struct error *error);
/*
 * Puts a staged step on the shelf, before the operation that it is for. A `pending` one counts only
 * after undo_step_confirm, and is kept while an interrupted apply may still need it.
 */
bool undo_step_publish(struct undo_step *step, const struct runtime *runtime, bool pending,
                       struct error *error);

/* These two take a step's directory, and need no room on the disk. */
void undo_step_confirm(const char *path);
void undo_step_erase(const char *path);

/* Their directories' names, oldest first. Some may not count. */
bool undo_steps_list(const struct runtime *runtime, struct text_list *names, struct error *error);
/* What such a name tells. The identifier is borrowed. */
int64_t undo_step_time(const char *name);
const char *undo_step_owner(const char *name);
bool undo_steps_exist(const struct runtime *runtime, const char *identifier);

/* `lock` is flock's operation, or 0 for none. If it does not count, the code is ENOENT. */
bool undo_step_open(struct undo_step *step, const struct runtime *runtime, const char *name,
                    int lock, struct error *error);
/* Its record, as a sandbox that has the step's directory but not its lock. */
bool undo_step_open_record(const struct undo_step *step, struct runtime *runtime,
                           struct sandbox *sandbox, struct error *error);
/* Attaches `own`, with the roots from before the step. */
bool undo_step_open_roots(const struct undo_step *step, struct base *own, struct roots *after,
                          struct error *error);

/*
 * Erases all that the steps of a sandbox hold of it. An apply can still be undone, but keeps only
 * what it wrote. Returns whether there were any.
 */
bool undo_steps_purge(struct runtime *runtime, const char *identifier);
/* Likewise for the last sandbox of that name, which is gone. */
bool undo_steps_purge_removed(struct runtime *runtime, const char *name);
