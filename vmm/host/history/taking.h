/* Taking one checkpoint. */
#pragma once

#include "vmm/host/history/checkpoints.h"

struct occasion {
    struct checkpoint_name name;
    struct text_list arguments; /* of the command */
    bool has_ended;             /* with the next two */
    int status;
    uint64_t milliseconds;
    uint32_t first_save; /* the last save before the sandbox's first command, if this is that */
};

/* Its generation, or 0. */
uint32_t taking_find_last_save(const struct sandbox *sandbox);

/* Asks a running guest what it has written. It gives a guest that hangs only a few seconds. */
bool taking_ask_guest(struct sandbox *sandbox, enum init_news_wish wish, struct guest_news *news,
                      struct error *error);

/*
 * Needs SANDBOX_CHANGE, and unlocks the sandbox as soon as the checkpoint can be used. What is slow
 * comes after that: flushing it, compacting the sandbox's layers, and thinning.
 */
bool taking_run(struct sandbox *sandbox, const struct occasion *occasion, struct error *error);
