/* Every option of every command: its names, its help, and what it does to an invocation. */
#pragma once

#include "vmm/front/arguments/invocation.h"

struct option_definition {
    const char *name;  /* without its dashes */
    char letter;       /* 0: none */
    uint64_t group;    /* of enum option_group; a command that takes any of them takes it */
    const char *value; /* what to call it in the help; NULL for a switch */
    const char *help;
    /* Optional. The value lasts as long as the process. */
    bool (*apply)(struct invocation *invocation, const char *value, struct error *error);
    /* Otherwise where its bool or its text is in an invocation; or 0, for a flag of the policy. */
    size_t offset;
};

/* Ends with a NULL name. */
const struct option_definition *options_all(void);
