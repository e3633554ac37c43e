/*
 * What a key has stored. A snapshot belongs to the key whose identifier, and a dot, begin its
 * name. So each key has names of its own, and no record of ownership can be lost.
 */
#pragma once

#include "vmm/host/owners/service/service.h"
#include "vmm/host/sandbox/sandbox.h"

/* The stored name for what a client calls `name`, which may be such an identifier. Allocated. */
char *holdings_snapshot_name(const struct service *service, const char *key, const char *name);

/* The part of a stored name that the client chose, or NULL if it is not this key's. Borrowed. */
const char *holdings_own_name(const char *key, const char *stored_name);

/* Their stored names, sorted. */
bool holdings_list_snapshots(const struct runtime *runtime, const char *key,
                             struct text_list *names, struct error *error);

/* The bytes of all the files of one sandbox, shared or not. */
uint64_t holdings_weigh(const struct sandbox *sandbox);

/* Fails, with the code EDQUOT, if the key's bytes are more than its quota. */
bool holdings_check(const struct tenant *tenant, struct error *error);
