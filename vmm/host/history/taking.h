/* Taking one checkpoint. */
#pragma once

#include "vmm/host/history/checkpoints.h"

struct occasion {
    struct checkpoint_name name;
    struct text_list arguments; /* of the command */
    bool has_ended;             /* with the next two */
    int status;
    uint64_t milliseconds;
};

/* Asks a running guest what it has written. It gives a guest that hangs only a few seconds. */
bool taking_ask_guest(struct sandbox *sandbox, bool takes, struct guest_news *news,
                      struct error *error);

/*
 * Needs SANDBOX_CHANGE, and unlocks the sandbox as soon as the checkpoint can be used. What is slow
 * comes after that: flushing it, compacting the sandbox's layers, and thinning.
 */
bool taking_run(struct sandbox *sandbox, const struct occasion *occasion, struct error *error);
