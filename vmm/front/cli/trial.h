/*
 * Runs this very program as a user would, but with a home, a state directory and a project of its
 * own, which are all deleted afterwards.
 */
#pragma once

#include <signal.h>

#include "vmm/host/cordon.h"

struct trial {
    char *scratch; /* holds all of it */
    char *project;
    char *program;
    struct text_list private_paths; /* each followed by what is shown in its place */
    sigset_t awaited;
    enum accelerator accelerator;
    bool interrupted;
};

/*
 * Sets CORDON_HOME for this process, and holds back the signals that would end it. No thread may
 * have been started. trial_close must follow, after a failure too.
 */
bool trial_open(struct trial *trial, enum accelerator accelerator, struct error *error);

/* From now on the user's own policy is out of sight, and this text, or none, takes its place. */
bool trial_isolate(struct trial *trial, const char *policy, struct error *error);

/* Runs `cordon ARGUMENTS` in the project. Returns its stdout, allocated, if it succeeds in time. */
char *trial_run(struct trial *trial, const struct text_list *arguments, struct error *error);

/* `text` without the paths that could name the user. Allocated. */
char *trial_conceal(const struct trial *trial, const char *text);

/* Removes those of `sandboxes` that exist, waits for every process, and deletes every file. */
bool trial_close(struct trial *trial, const struct text_list *sandboxes, struct error *error);
void trial_clear(struct trial *trial);
