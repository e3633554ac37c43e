/* Giving a specification what today's policy grants it. Every start goes through here. */
#pragma once

#include "vmm/host/interface/rules.h"
#include "vmm/host/policy/resolve.h"
#include "vmm/host/sandbox/sandbox.h"

#define SHELF_TRUST "trust"

/*
 * These three complete the specification of `model`, which is the record of sandboxes yet to be
 * made, and set its deadline. Host paths are made canonical, and left for shares_resolve to
 * check. `resolution` starts zeroed.
 */

/* With `saved`, for clones of that snapshot. `model` has the request's workspace, or none. */
bool policy_for_new(struct sandbox *model, const struct sandbox_request *request,
                    const struct specification *saved, struct policy_resolution *resolution,
                    struct error *error);

/* `model` is a copy of the parent's record. Refuses whatever in `request` would loosen. */
bool policy_for_fork(struct sandbox *model, const struct sandbox_request *request,
                     struct policy_resolution *resolution, struct error *error);

/* `model` is the record of a sandbox that is to start again. */
bool policy_for_restore(struct sandbox *model, struct policy_resolution *resolution,
                        struct error *error);

/* Likewise for one that is to live this long from now on. */
bool policy_for_lifetime(struct sandbox *model, uint64_t milliseconds, struct error *error);

/*
 * Fills a closed `model` with the record of the sandbox in which the set-up of `served` runs. It
 * has the restrictions of `served`, but the set-up's own hosts and secrets in place of its, no
 * variable of the host's, and nothing that only a flag grants.
 */
bool policy_for_setup(struct sandbox *model, const struct sandbox *served, struct error *error);

/* A line for each thing that was left out. */
void policy_announce(const struct runtime *runtime, const struct policy_resolution *resolution);

/*
 * All that a resume or a rollback needs. `*changes` is for the audit log, and stays NULL if the
 * rules are as they were.
 */
bool policy_renew(struct sandbox *sandbox, json_t **changes, struct error *error);
