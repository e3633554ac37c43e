#pragma once

#include "vmm/base/text.h"

/*
 * Adds the paths at which an overlay's `upper` directory covers its `base`, or would cover what the
 * base came to hold: all its entries, but none below a directory that is wholly its own. If those
 * are many thousands, the deepest are left out.
 */
void outline_draw(int upper, int base, struct text_list *paths);
