/*
 * What a checkpoint's branch held. Reading that after every command would cost more than the
 * checkpoint does. So when it is first wanted, a helper machine is restored from the checkpoint,
 * with its commands frozen and no network or mounts, and the trees are kept in DIRECTORY_EDITS.
 */
#pragma once

#include "vmm/host/history/checkpoints.h"

/* Locks that directory of an open checkpoint of the sandbox, into the empty `edits`. */
bool checkpoint_edits_open(struct entry *edits, const struct snapshot *checkpoint,
                           const struct sandbox *sandbox, struct error *error);

/* Deletes the checkpoint's machine, and if it has no edits the rest too. */
bool checkpoint_edits_keep_only(const struct sandbox *sandbox, const char *name,
                                struct error *error);
