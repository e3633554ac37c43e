/* Removing what crashes and expiry leave in the state directory. */
#pragma once

#include "vmm/sandbox/sandbox.h"

struct collected {
    struct text_list sandboxes; /* expired, or left by a `run` that was killed */
    size_t leftovers;           /* unfinished directories, and scratch files in sandboxes */
    size_t templates;
    size_t objects; /* kernels, images, blank disks and pinned projects that nothing uses */
};

/* Safe beside any other command. Templates and set-ups, which are caches, go with `templates`. */
bool collection_run(struct runtime *runtime, bool templates, struct collected *collected,
                    struct error *error);

/*
 * Creates one sandbox, and opens it. First starts a janitor, a process that waits for this one to
 * end, however it ends, and then removes the sandbox if it is transient, and whatever was left
 * unfinished. Call before any thread starts.
 */
bool collection_create_attended(struct sandbox *sandbox, struct runtime *runtime,
                                struct sandbox_request request, struct error *error);

/* Gives a transient sandbox's name up at once, and leaves the rest to the janitor. */
void collection_abandon(struct sandbox *sandbox);
