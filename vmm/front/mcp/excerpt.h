/* The start and the end of a stream of any length, which is all that fits a model's context. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "vmm/base/wire.h"

struct excerpt {
    size_t limit; /* in bytes; the caller sets it, and zeroes the rest */
    uint64_t total;
    struct wire_writer head;
    struct wire_writer tail;
};

void excerpt_clear(struct excerpt *excerpt);
#define scoped_excerpt __attribute__((cleanup(excerpt_clear)))

void excerpt_add(struct excerpt *excerpt, const void *bytes, size_t size);

/* A stream that adds to it. Close that before reading the excerpt. Aborts without memory. */
FILE *excerpt_open(struct excerpt *excerpt);

static inline bool excerpt_is_cut(const struct excerpt *excerpt)
{
    return excerpt->total > excerpt->limit;
}

/* Printable, with a line that says how much is missing where it was cut. Allocated. */
char *excerpt_text(const struct excerpt *excerpt);
