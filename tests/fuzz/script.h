/*
 * An input as a list of numbers, from which a target takes operations and their arguments. Small
 * numbers take one byte, and those near a power of two take two, so mutation finds both.
 */
#pragma once

#include "tests/fuzz/fuzz.h"
#include "vmm/base/cleanup.h"

/* Past the end, every number is 0. */
uint64_t script_next(struct wire_reader *script);

static inline uint64_t script_below(struct wire_reader *script, uint64_t limit)
{
    return script_next(script) % limit;
}

static inline bool script_continues(const struct wire_reader *script)
{
    return script->size > 0 && !script->failed;
}

void script_put_numbers(struct wire_writer *script, const uint64_t *numbers, size_t count);
#define script_put(script, ...)                                                                    \
    script_put_numbers(script, (const uint64_t[]){__VA_ARGS__},                                    \
                       ARRAY_LENGTH(((const uint64_t[]){__VA_ARGS__})))
