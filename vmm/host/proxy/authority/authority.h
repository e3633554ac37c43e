/* The private certificate authority of one state directory. */
#pragma once

#include "vmm/base/cleanup.h"
#include "vmm/base/wire.h"

struct authority;

/* Creates it if there is none. Any number of processes may do so at once. */
struct authority *authority_open(const char *home, struct error *error);
void authority_destroy(struct authority *authority);
DEFINE_CLEANUP(authority)

/* Appends a new certificate for `host`, then its key, each as DER. Safe from any thread. */
bool authority_certify(const struct authority *authority, const char *host,
                       struct wire_writer *identity, struct error *error);
