/* The questions of `apply -p`, whose answers are lines of the standard input. */
#pragma once

#include "vmm/host/review/files/hunks.h"
#include "vmm/host/review/files/report.h"

struct dialogue {
    struct report report;         /* where to ask */
    const struct change *decided; /* the file whose other hunks are answered for */
    bool answer;                  /* for those */
    bool has_quit;
};

/* A hunk_chooser, whose context is a dialogue. The end of the input declines all the rest. */
bool dialogue_ask(void *context, const struct hunk_question *question);
