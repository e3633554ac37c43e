/* The selected changes of a comparison, for people and for programs. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "vmm/host/review/files/comparison.h"

#define REPORT_CRASHED "the sandbox crashed, so what it wrote in its last seconds may be missing"

struct report {
    const struct comparison *comparison;
    FILE *stream;
    bool escape; /* control characters in a patch, which is then no longer fit to apply */
    bool color;
    void (*notify)(const char *message); /* given printable lines */
    const char *settlement;              /* after an apply: what became of a conflict */
};

bool report_patch(const struct report *report, struct error *error);

/* A part of a patch, escaped. */
void report_text(const struct report *report, const struct wire_writer *text);

/* A line for each path, and a total. Like report_describe, it needs patch_measure first. */
void report_summary(const struct report *report);

/* Notifies of what needs a second look, and of what was left out. */
void report_notes(const struct report *report);

/* All of the above. docs/review.md lists the members. */
json_t *report_describe(const struct comparison *comparison, bool with_patches,
                        struct error *error);
/* Only the path and status of one change. */
json_t *report_name(const struct change *change);
