/* What every operation needs, and the operations on this machine as a whole. */
#pragma once

#include <jansson.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/error.h"
#include "vmm/base/locations.h"
#include "vmm/base/text.h"

enum accelerator {
    ACCELERATOR_KVM,
    ACCELERATOR_EMULATED
};

bool accelerator_parse(const char *name, enum accelerator *accelerator, struct error *error);
const char *accelerator_name(enum accelerator accelerator);

/* Threads may share one. The process must ignore SIGPIPE, and leave SIGCHLD as it is. */
struct runtime {
    struct locations locations;
    /* For what is started from now on. A running sandbox is reached wherever it runs. */
    enum accelerator accelerator;
    bool accelerator_chosen; /* by the user, not by default */
    bool emulation_announced;
    /* The directory in which a person typed the command; NULL for an agent or a client. */
    const char *typed_in;
    /* Progress and warnings, a line at a time. */
    void (*notify)(const char *message);
    /* Optional. The sandbox that runtime_notify names first, where several are at work. */
    const char *subject;
    /* Optional, and for one thread. It too is given what runtime_tell has to say. */
    struct text_list *following_notices;
};

printf_like(2) void runtime_notify(const struct runtime *runtime, const char *format, ...);

/* True for the emulated host, of which it reminds the user once. */
bool runtime_announce(struct runtime *runtime, enum accelerator accelerator);

/* 1 to 63 letters, digits, dots, dashes and underscores, starting with a letter or digit. */
bool store_check_name(const char *name, struct error *error);

/* Finishes or undoes any `apply` or `rm --tree` that was interrupted, and says so. */
void cordon_recover(struct runtime *runtime);

/* Zeroed, it is empty. */
struct collected {
    /* Of those that had expired, or whose `run` was killed. */
    struct text_list sandboxes; /* removed */
    struct text_list undoable;  /* those of them that `undo` still has */
    struct text_list kept;      /* for their unapplied work, now or earlier */

    size_t steps; /* that could be undone until now */
    size_t checkpoints;
    size_t leftovers; /* unfinished directories, and scratch files in sandboxes */
    size_t templates;
    size_t objects; /* kernels, images, blank disks and pinned projects that nothing uses */
};

void collected_clear(struct collected *collected);
#define scoped_collected scoped(collected_clear)

enum collection_flag {
    COLLECT_TEMPLATES = 1 << 0, /* and set-ups, which are caches */
    COLLECT_STEPS = 1 << 1,     /* all that could be undone, and all checkpoints */
    /* Nobody asked for it, so an expired sandbox can still be resumed for a week. */
    COLLECT_ROUTINE = 1 << 2,
};

/* Safe beside any other command, and never deletes unapplied work. */
bool collection_run(struct runtime *runtime, unsigned flags, struct collected *collected,
                    struct error *error);

/*
 * Checks this machine, and gives `runtime`, which has no locations yet, those that it finds.
 * Returns the "checks" of `doctor --json`, and tells for each accelerator whether sandboxes can run
 * with it.
 */
json_t *cordon_examine(struct runtime *runtime, bool usable[static 2]);

/* The "host" of `doctor --self-test --json`. Nothing in it names the user or the machine. */
json_t *cordon_describe_host(void);

/* Runs a command on the emulated host, if the policy permits that. Returns its status, or -1. */
int cordon_emulate(struct runtime *runtime, char *const *arguments, struct error *error);

/* With `force`, even if it is busy: sandboxes are paused, and commands killed. */
bool cordon_stop_emulating(struct runtime *runtime, bool force, struct error *error);
