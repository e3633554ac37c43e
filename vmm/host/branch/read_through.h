/* The files that a guest reads through from the host, and whose changes it must be told of. */
#pragma once

#include "vmm/host/branch/host_watch.h"
#include "vmm/host/sandbox/base.h"

/* Grows when the guest looks at another such path; 0 if it never has. */
uint64_t read_through_measure(const struct sandbox *sandbox);

/* Has the running guest look again at those that have changed. `watch` may be NULL. */
bool read_through_follow(struct sandbox *sandbox, struct base *base, struct host_watch *watch,
                         struct error *error);

/* Takes those of these paths that are read through, as they are now, for what the guest built on.
 */
bool read_through_accept(const struct sandbox *sandbox, struct base *base,
                         const struct text_list *paths, struct error *error);
/* Likewise all that have changed, when the branch's changes are dropped. */
bool read_through_accept_all(const struct sandbox *sandbox, struct base *base, struct error *error);
