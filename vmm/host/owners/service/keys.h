/*
 * API keys. Only their hashes are stored, in one file that `cordon key` replaces and a running
 * service rereads. A key is 160 random bits, so a fast hash without salt is enough.
 */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "vmm/base/cleanup.h"
#include "vmm/host/interface/service.h"
#include "vmm/host/store/runtime.h"

/* In the state directory: the keys, the leases and the control socket. */
#define SHELF_SERVICE "service"

/* `size` random bytes, as hexadecimal digits. Allocated. */
char *keys_invent_secret(size_t size);

/* The running service's view of the file, for any thread. If that is damaged, no key is valid. */
struct keyring;

/* `path` is a copy of such a file, as the nodes of a fleet are all given; or NULL for our own. */
struct keyring *keyring_create(const struct runtime *runtime, const char *path,
                               struct error *error);
void keyring_destroy(struct keyring *keyring);

/* In constant time. */
bool keyring_check(struct keyring *keyring, const char *secret, struct key *key);

/* True only if the file can be read, and lacks that key. */
bool keyring_is_revoked(struct keyring *keyring, const char *identifier);
