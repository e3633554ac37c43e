/*
 * What an attempt printed, kept in its fork's directory. The start of each command's output is
 * written as it comes, so that it can be watched. Of the rest only the end is kept.
 */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

struct transcript {
    const struct runtime *runtime;
    int file; /* -1 once it cannot be written */
    uint64_t total;
    struct wire_writer tail;
    bool within_line;
};

#define TRANSCRIPT_CLOSED ((struct transcript){.file = -1})
void transcript_close(struct transcript *transcript);
#define scoped_transcript scoped(transcript_close)

/* Output that cannot be kept is no reason to stop an attempt, so these only tell the user. */

void transcript_open(struct transcript *transcript, const struct sandbox *fork);

/* The `take` of a drain. */
void transcript_add(void *context, const char *bytes, size_t size);

/* Ends one command's output, with this line in brackets. */
void transcript_conclude(struct transcript *transcript, const char *line);
