#pragma once

#include "vmm/base/text.h"

/*
 * The candidate that takes the fewest edits to reach from `word`, whatever its case. One with a
 * dot is also compared by what follows the dot. Borrowed from `candidates`, which is not empty.
 */
const char *spelling_nearest(const char *word, const struct text_list *candidates);

/* The same, but NULL unless `word` looks like a slip for it, or an abbreviation of it. */
const char *spelling_likely(const char *word, const struct text_list *candidates);
