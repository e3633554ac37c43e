/*
 * A pin decides afresh what is read through, but a guest's lower tree keeps what it has. So before
 * a sync the host's tree is made to agree with the base on that.
 */
#pragma once

#include "vmm/host/review/visit.h"

/*
 * Changes `host` so. Adds to `grafts` what the lower tree must gain: the host's new directories,
 * empty, and what is newly read through, which the guest's overlay could not be given. Adds to
 * `anchors` those of the latter that a directory of the guest's own hides until they are delivered.
 */
bool alignment_make(struct visit *visit, struct item *host, struct edits *grafts,
                    struct edits *anchors, struct error *error);

/* Records the lower tree with `grafts`, and has the running guest look at those places again. */
bool alignment_graft(struct visit *visit, struct edits *grafts, struct error *error);
