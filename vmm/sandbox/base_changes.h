/* Noticing that the host's directory has moved under a branch. Private to this folder. */
#pragma once

#include "vmm/sandbox/sandbox.h"

/* Takes the whole workspace, as it is now, for the base. The guest looks again when it next can. */
bool base_changes_accept_all(struct sandbox *sandbox, struct error *error);
