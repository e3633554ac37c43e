/*
 * What happens to a leased sandbox. The sandbox's own lock orders all of it, against the command
 * line too. The sandbox is the truth: a lease is brought into line whenever that is opened here.
 */
#pragma once

#include "vmm/service/core/ledger.h"

/* If the sandbox has gone, so does the lease, and the error's code is ENOENT. */
bool tenure_open(struct lease *lease, struct sandbox *sandbox, enum sandbox_access access,
                 struct error *error);

/* Takes no lock. False if tenure_open, with a lock, would have something to put right. */
bool tenure_is_in_line(struct lease *lease);

/* The four below need SANDBOX_CHANGE. */

/* Waits for room as a claim does. A sandbox that has stopped boots again on its disk. */
bool tenure_resume(struct lease *lease, struct sandbox *sandbox, int64_t deadline,
                   struct error *error);

/* `phase` says who can tell. */
bool tenure_pause(struct lease *lease, struct sandbox *sandbox, enum lease_phase phase,
                  struct error *error);

bool tenure_kill(struct lease *lease, struct sandbox *sandbox, struct error *error);

bool tenure_rollback(struct lease *lease, struct sandbox *sandbox, const char *snapshot,
                     struct error *error);

/* Removes a new sandbox that will have no lease after all. */
void tenure_abandon(struct service *service, struct sandbox *sandbox);

/* Takes up the sandboxes of an earlier service, and counts those that run against the limits. */
bool tenure_adopt_all(struct service *service, struct error *error);

/* The value of a label, or NULL. Borrowed. */
const char *tenure_label(const struct specification *specification, const char *name);
