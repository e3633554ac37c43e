/* Makes the guest's versions on the host, under temporary names. */
#pragma once

#include "vmm/host/review/files/comparison.h"

/*
 * Creates `name` in the directory `parent` as the new version of `change`, with whatever is
 * selected below it. No symbolic link is followed, and no existing file is written. A file
 * keeps the owner, permissions, ACL and extended attributes of the one that it replaces.
 */
bool staging_create(int parent, const char *name, const struct change *change, struct error *error);
