/* When the output of a set-up may be used again. Private to this folder. */
#pragma once

#include "vmm/sandbox/sandbox.h"

/* `model` is the record of the sandbox that a set-up runs in. Results are allocated. */

/* What the names of all the set-ups of its project begin with. */
char *setup_key_family(const struct sandbox *model);

/* The family, and a digest of the commands, their policy, the image and the lock files. */
char *setup_key_name(const struct sandbox *model, struct error *error);

/*
 * Output in a workspace hides the host's files at the same paths. So each such path is marked with
 * how the host had it, and the output is out of date once that changes. In the mode rw the output
 * is on the host, and the marks tell if a directory of it has been removed.
 */

/* Adds a mark for each of `paths`, which come from the guest of `sandbox`. */
bool setup_key_mark(const struct sandbox *sandbox, const struct text_list *paths,
                    struct text_list *marks, struct error *error);

/* The first marked path that has changed in `workspace`, or NULL. Borrowed. */
const char *setup_key_find_change(const char *workspace, const struct text_list *marks);
