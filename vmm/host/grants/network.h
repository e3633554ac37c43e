/*
 * A sandbox's network: the proxy that serves it, and what a person has granted or revoked since it
 * was created. Those amendments and the proxy's files are on a shelf of their own, by identifier,
 * where the monitor cannot write. So they hold through a pause and a rollback.
 */
#pragma once

#include "vmm/host/sandbox/sandbox.h"
#include "vmm/shared/network/access.h"

#define SHELF_NETWORK "network"

/* Fills a zeroed `access` with the rules really in force: the policy's, and live amendments. */
bool network_read_access(const struct sandbox *sandbox, struct access *access, struct error *error);

/*
 * These need SANDBOX_CHANGE, and take a pattern or a preset. When they return, a running sandbox
 * obeys, and the connections that it may no longer have are cut. `milliseconds` of 0: for good.
 */
bool network_allow(struct sandbox *sandbox, const char *text, uint64_t milliseconds,
                   struct error *error);
bool network_revoke(struct sandbox *sandbox, const char *text, struct error *error);

/* Likewise. Replaces the sandbox's narrowing. */
bool network_narrow(struct sandbox *sandbox, const struct narrowing *narrowing,
                    struct error *error);

/* The file of its refused connections, as in vmm/shared/control/denials.h. Allocated. */
char *network_denials_path(const struct sandbox *sandbox);

/* The rest is for this folder and the proxy. */

/* False too if that cannot be told; network_start then says why. */
bool network_is_open(const struct sandbox *sandbox);

/* Starts the proxy for a running monitor, if the network is open. It ends with that monitor. */
bool network_start(struct sandbox *sandbox, struct error *error);
/* Returns once the proxy, if there is one, has gone. */
void network_stop(const struct sandbox *sandbox);

/*
 * A new fork keeps its parent's revocations, and none of its grants. Any new sandbox is given
 * `narrowing`, or if that is NULL its parent's.
 */
bool network_inherit(const struct sandbox *fork, const struct narrowing *narrowing,
                     struct error *error);

/* Records as denials the names that a command looked up while the network was closed. */
void network_note_lookups(const struct sandbox *sandbox, const struct guest_result *result);

/* Delete the files of a sandbox that is being removed, and of all that no longer exist. */
void network_forget(const struct sandbox *sandbox);
bool network_collect(struct runtime *runtime, struct error *error);
