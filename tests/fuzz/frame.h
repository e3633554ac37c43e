/* What the two ways of running a target share. */
#pragma once

#include "tests/fuzz/fuzz.h"

struct fuzz_seed {
    char *name;
    struct wire_writer bytes;
};

struct fuzz_seeds {
    struct fuzz_seed *items;
    size_t count;
};

void fuzz_seeds_clear(struct fuzz_seeds *seeds);

/* Enters a new directory in $TMPDIR, which goes at exit, and collects the target's seeds. */
void fuzz_begin(struct fuzz_seeds *seeds);
