/*
 * Finds a template's working set (vmm/monitor/machine/working_set.h), by starting throwaway clones
 * of it on an empty workspace and running `true`: what that touches, every command does. Private to
 * this folder.
 */
#pragma once

#include "vmm/host/grants/shares.h"
#include "vmm/host/sandbox/sandbox.h"

/*
 * Adds the record to `template`, which is the saved machine of `booted`. It is only a hint, so a
 * failure just leaves the template without.
 */
void rehearsal_record(const struct sandbox *booted, const struct entry *template);

/* A sandbox with the model's machine and nothing else, for a template's boot or a rehearsal. */
struct sandbox rehearsal_machine(struct runtime *runtime, const struct specification *model);

/* Gives such a machine, once it is staged, an empty workspace to branch. */
bool rehearsal_plan_shares(const struct sandbox *machine, struct shares *shares,
                           struct error *error);
