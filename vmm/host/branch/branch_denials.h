/*
 * A deny rule that is newer than a branch. The file server obeys it at once, but the guest trusts
 * its caches for good, and holds in its own layer the files that a sync brought.
 */
#pragma once

#include "vmm/host/sandbox/base.h"

/* If `denies_more` is set, leaves word for branch_catch_up. Call it before writing the record. */
bool branch_denials_note(struct sandbox *sandbox, struct error *error);

/* Takes those files back from a running guest, unless it has changed them. */
bool branch_denials_withdraw(struct sandbox *sandbox, struct base *base, struct error *error);
