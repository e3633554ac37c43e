/*
 * Overwrites values with asterisks in a stream of bytes. Lengths do not change.
 *
 * A value may be split between two pieces, so the end of each piece is held back. To hold back
 * just what begins a value would give that value away: a guest could have its guesses echoed, and
 * see which arrive late. So the last word is held back whatever it spells, and no line ever is.
 */
#pragma once

#include "vmm/base/wire.h"

/* Zeroed, it masks nothing. */
struct mask {
    struct text_list patterns;
    size_t longest;
    bool whole_lines;          /* some pattern is more than one word */
    struct wire_writer held;   /* as it came */
    struct wire_writer masked; /* the same bytes, as they will leave */
};

void mask_clear(struct mask *mask);

/* Masks exactly `text`, which has no control characters. */
void mask_add_text(struct mask *mask, const char *text);

/* Masks `value` as it is, escaped for JSON or a URL, and anywhere inside base64. */
void mask_add_value(struct mask *mask, const char *value);

/* Takes the next piece, and appends to `output` whatever is now safe. */
void mask_feed(struct mask *mask, const void *bytes, size_t size, struct wire_writer *output);

/* At the true end of a stream, appends the rest. Another stream may follow. */
void mask_finish(struct mask *mask, struct wire_writer *output);
