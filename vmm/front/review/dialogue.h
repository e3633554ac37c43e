/* The questions of `apply -p`, whose answers are lines of the standard input. */
#pragma once

#include "vmm/host/cordon.h"

struct dialogue {
    struct report report; /* where to ask */
    bool decided;         /* for this file's other hunks */
    bool answer;          /* for those */
    bool has_quit;
};

/* A hunk_chooser, whose context is a dialogue. The end of the input declines all the rest. */
bool dialogue_ask(void *context, const struct hunk_question *question);
