/*
 * A sandbox's network: the proxy that serves it, and what a person has granted or revoked since it
 * was created. Those amendments and the proxy's files are on a shelf of their own, by identifier,
 * where the monitor cannot write. So they hold through a pause and a rollback.
 */
#pragma once

#include "vmm/host/sandbox/sandbox.h"
#include "vmm/shared/network/access.h"

/* Fills a zeroed `access` with the rules really in force: the policy's, and live amendments. */
bool network_read_access(const struct sandbox *sandbox, struct access *access, struct error *error);

/* The file of its refused connections, as in vmm/shared/control/denials.h. Allocated. */
char *network_denials_path(const struct sandbox *sandbox);

bool network_write_amendments(const struct sandbox *sandbox, const struct access *access,
                              struct error *error);
bool network_replace_narrowing(struct access *access, const struct narrowing *narrowing,
                               struct error *error);

/* False too if that cannot be told; network_start then says why. */
bool network_is_open(const struct sandbox *sandbox);

/* Starts the proxy for a running monitor, if the network is open. It ends with that monitor. */
bool network_start(struct sandbox *sandbox, struct error *error);
/* Likewise, open or not. */
bool network_launch_proxy(const struct sandbox *sandbox, struct error *error);

/*
 * A new fork keeps its parent's revocations, and none of its grants. Any new sandbox is given
 * `narrowing`, or if that is NULL its parent's.
 */
bool network_inherit(const struct sandbox *fork, const struct narrowing *narrowing,
                     struct error *error);

/* Records as denials the names that a command looked up while the network was closed. */
void network_note_lookups(const struct sandbox *sandbox, const struct guest_result *result);

/* Deletes the files of the sandboxes that no longer exist. */
bool network_collect(struct runtime *runtime, struct error *error);
