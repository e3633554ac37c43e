/* What the client of a service has asked for, as patterns. It only ever takes away. */
#pragma once

#include "vmm/base/error.h"
#include "vmm/base/text.h"

struct narrowing {
    struct text_list blocked;
    struct text_list exempt; /* from `blocked`, and from no other rule */
};

void narrowing_clear(struct narrowing *narrowing);

/* Adds a pattern as a person wrote it, or the patterns of a preset such as `pypi` or `npm`. */
bool network_patterns_add(struct text_list *patterns, const char *text, struct error *error);
