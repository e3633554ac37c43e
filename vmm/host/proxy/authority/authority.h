/* The private certificate authority of one state directory. */
#pragma once

#include <openssl/ssl.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/error.h"

struct authority;

/* Creates it if there is none. Any number of processes may do so at once. */
struct authority *authority_open(const char *home, struct error *error);
void authority_destroy(struct authority *authority);
DEFINE_CLEANUP(authority)

/* Gives a TLS server a new certificate for the name `host`. Safe from any thread. */
bool authority_certify(const struct authority *authority, SSL *server, const char *host,
                       struct error *error);
