/*
 * What a fuzz target defines, and what it is given. Each is linked in two ways: with libFuzzer
 * for `make fuzz`, and with replay.c, which runs its seeds as a unit test.
 *
 * The comment that opens a target ends with its sources, as in "Covers: devices/blk vmm/x.c".
 * They name the sources whose coverage is reported for it.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "vmm/base/error.h"
#include "vmm/base/wire.h"

struct fuzz_seeds;

/*
 * A target defines these two. Both run in a temporary current directory, which starts empty and
 * lasts as long as the process. `fuzz_seed` is called once, before any input, and adds valid
 * inputs and those of past findings. `fuzz_one` must leave nothing that alters the next call.
 */
void fuzz_seed(struct fuzz_seeds *seeds);
void fuzz_one(const uint8_t *data, size_t size);

/* Copies the bytes. `name` is a file name, and unique within the target. */
void fuzz_add_seed(struct fuzz_seeds *seeds, const char *name, const void *data, size_t size);

/* Adds what `seed` holds, and empties it for the next. */
void fuzz_add_written(struct fuzz_seeds *seeds, const char *name, struct wire_writer *seed);

/* Reports a finding, and aborts. */
__attribute__((noreturn)) printf_like(1) void fuzz_fail(const char *format, ...);

#define fuzz_require(condition)                                                                    \
    ((condition) ? (void)0 : fuzz_fail("%s:%d: not true: %s", __FILE__, __LINE__, #condition))

/* Likewise, with the message in `error`, a struct error in scope. */
#define fuzz_succeeds(call)                                                                        \
    ((call) ? (void)0 : fuzz_fail("%s:%d: %s: %s", __FILE__, __LINE__, #call, error.message))
