/*
 * A symbolic link in a project may come from a guest that wrote there, from an applied branch or
 * from a clone. So none may decide which of the user's other directories a new sandbox gets.
 */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

/*
 * Refuses a mount that leaves the project, or a writable mount, by a link there. `flags`, which may
 * be NULL, are as they were typed, and `settled` is what the policy has made of them.
 */
bool mount_links_check(const struct policy *flags, const struct specification *settled,
                       struct error *error);
