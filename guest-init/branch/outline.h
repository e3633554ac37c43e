#pragma once

#include "vmm/base/error.h"
#include "vmm/base/text.h"

/*
 * Adds the paths at which an overlay's `upper` directory covers its `base`, or would cover what the
 * base came to hold: all its entries, but none below a directory that is wholly its own. A
 * directory of the base that is wholly hidden comes again, with a slash after it. Fails rather than
 * leave any out.
 */
bool outline_draw(int upper, int base, struct text_list *paths, struct error *error);

/* As the answer to INIT_BRANCH_OUTLINE. */
bool outline_send(int socket, const struct text_list *paths, struct error *error);
