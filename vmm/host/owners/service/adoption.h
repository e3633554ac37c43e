/* Giving leases to sandboxes that are a key's, but that this process has not leased. */
#pragma once

#include "vmm/host/owners/service/tenure.h"

/* Takes up the sandboxes of an earlier service, and counts those that run against the limits. */
bool adoption_begin(struct service *service, struct error *error);

/*
 * Those whose service died between a claim and its lease, and those that `cordon undo` has brought
 * back. Each gets a new lease, by which its owner can find it. Never waits for a lock.
 */
void adoption_take_strays(struct service *service);

/* Gives the kept work of that name, which came from the sandbox of `source`, to the same key. */
bool adoption_take_aside(struct lease *source, const char *name, struct error *error);
