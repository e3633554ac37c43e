/*
 * Inputs as text. Lengths are worked out as it is expanded, so a mutation can change any field and
 * leave the rest in place; and seeds and findings can be read, and kept in git.
 *
 *   7 7b 7w 7q   an integer of 4, 1, 2 or 8 bytes, little-endian; also -7 and 0755
 *   'bytes'      as they are, but for \n \r \t \xNN \\ \' and \"
 *   "text"       likewise, with the length and the NUL of wire_put_text
 *   { ... }      its contents behind their length, as wire_put_bytes has them
 *   <2 ... >     the same with a big-endian length, of 1 to 4 bytes
 *   ( ... )      just its contents
 *   *7           what came last, that many times in all
 *   # ...        a comment, up to the end of the line
 *
 * Anything else is passed over, so every input means something.
 */
#pragma once

#include "tests/fuzz/fuzz.h"

enum {
    /* Of an expansion, beyond which it is cut off. That much fits in a socket's buffer. */
    NOTATION_LIMIT = 160 << 10
};

/* Gives an expanded input to the code under test, and says whether that accepted it. */
typedef bool notation_trial(struct wire_reader input);

bool notation_try(notation_trial *trial, const uint8_t *text, size_t size);

/*
 * Adds the seeds in tests/fuzz/`name`.seeds, where a line "## NAME" starts each. They are tried
 * first: those named "bad-..." must be refused, and all others accepted.
 */
void notation_add_seeds(struct fuzz_seeds *seeds, const char *name, notation_trial *trial);
