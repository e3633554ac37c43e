/* Removing what crashes and expiry leave in the state directory. */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

/* Zeroed, it is empty. */
struct collected {
    /* Of those that had expired, or whose `run` was killed. */
    struct text_list sandboxes; /* removed */
    struct text_list undoable;  /* those of them that `undo` still has */
    struct text_list kept;      /* for their unapplied work, now or earlier */

    size_t steps;     /* that could be undone until now */
    size_t leftovers; /* unfinished directories, and scratch files in sandboxes */
    size_t templates;
    size_t objects; /* kernels, images, blank disks and pinned projects that nothing uses */
};

void collected_clear(struct collected *collected);
#define scoped_collected scoped(collected_clear)

enum collection_flag {
    COLLECT_TEMPLATES = 1 << 0, /* and set-ups, which are caches */
    COLLECT_STEPS = 1 << 1,     /* all that could be undone */
    /* Nobody asked for it, so an expired sandbox can still be resumed for a week. */
    COLLECT_ROUTINE = 1 << 2,
};

/* Safe beside any other command, and never deletes unapplied work. */
bool collection_run(struct runtime *runtime, unsigned flags, struct collected *collected,
                    struct error *error);

/*
 * Creates one sandbox, and opens it. First starts a janitor, a process that waits for this one to
 * end, however it ends, and then retires the sandbox if it is transient (kept.h), and removes
 * whatever was left unfinished. Call before any thread starts.
 */
bool collection_create_attended(struct sandbox *sandbox, struct runtime *runtime,
                                struct sandbox_request request, struct error *error);

/* Gives a transient sandbox's name up at once, and leaves the rest to the janitor. */
void collection_abandon(struct sandbox *sandbox);
