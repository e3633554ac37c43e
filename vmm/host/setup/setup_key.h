/* When the output of a set-up may be used again. */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

/* `model` is the record of the sandbox that a set-up runs in. Results are allocated. */

/* What the names of all the set-ups of its project begin with. */
char *setup_key_family(const struct sandbox *model);

/* The family, and a digest of the commands, their policy, the image and the lock files. */
char *setup_key_name(const struct sandbox *model, struct error *error);
