/*
 * What happens to a leased sandbox. The sandbox's own lock orders all of it, against the command
 * line too. The sandbox is the truth: a lease is brought into line whenever that is opened here.
 */
#pragma once

#include "vmm/host/owners/service/ledger.h"

/* If the lease is over, the error's code is ENOENT. So too if the sandbox has gone, which ends it.
 */
bool tenure_open(struct lease *lease, struct sandbox *sandbox, enum sandbox_access access,
                 struct error *error);

/* Likewise, but also opens what a lease that is over has left. */
bool tenure_open_work(struct lease *lease, struct sandbox *sandbox, enum sandbox_access access,
                      struct error *error);

/* Takes no lock. False if tenure_open, with a lock, would have something to put right. */
bool tenure_is_in_line(struct lease *lease);

/* The functions from here to tenure_abandon need SANDBOX_CHANGE. */

/* Always fails. Where `error` offers a command that boots from the disks, adds a client's `way`. */
bool tenure_offer_boot(const char *way, struct error *error);

/* Waits for room as a claim does. A sandbox that has stopped boots again on its disk, as with
 * `cold` does a paused one. */
bool tenure_resume(struct lease *lease, struct sandbox *sandbox, int64_t deadline, bool cold,
                   struct error *error);

/* `phase` says who can tell. */
bool tenure_pause(struct lease *lease, struct sandbox *sandbox, enum lease_phase phase,
                  struct error *error);

/* For a sandbox that must not run on. If it cannot be paused, it is stopped on its disks. */
bool tenure_suspend(struct lease *lease, struct sandbox *sandbox, struct error *error);

/* Stops it, and frees its seat and its room. If it may hold work, the lease is left ending. */
bool tenure_expire(struct lease *lease, struct sandbox *sandbox, struct error *error);
/* The slow part, for a lease that is ending: deletes the machine, and keeps any unapplied work. */
bool tenure_retire(struct lease *lease, struct sandbox *sandbox, struct error *error);

bool tenure_rollback(struct lease *lease, struct sandbox *sandbox, const char *snapshot, bool cold,
                     struct error *error);

/* Removes a new sandbox that no client has had, and that will have no lease after all. */
void tenure_abandon(struct service *service, struct sandbox *sandbox);

/* Refuses an exemption that the sandbox's policy would leave without any effect. */
bool tenure_check_narrowing(const struct sandbox *sandbox, const struct narrowing *narrowing,
                            struct error *error);
