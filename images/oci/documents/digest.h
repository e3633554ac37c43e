/* Digests as OCI writes them, ALGORITHM:HEX, by OpenSSL. */
#pragma once

#include <openssl/evp.h>

#include "images/oci/documents/slice.h"
#include "vmm/base/error.h"

struct digester {
    const char *algorithm;
    EVP_MD_CTX *context;
};

/* With the algorithm of the digest `like`; if that is NULL, SHA-256. */
struct digester digest_begin(const char *like);
void digest_add(struct digester *digest, const void *bytes, size_t size);
/* Allocated. Nothing may be added afterwards. */
char *digest_finish(struct digester *digest);
void digest_clear(struct digester *digest);
#define scoped_digest __attribute__((cleanup(digest_clear)))

/* Allocated. */
char *digest_of_memory(const char *like, const void *bytes, size_t size);
char *digest_of_slice(const char *like, struct slice slice, struct error *error);

/* After a mismatch the error's code is EBADMSG. */
bool digest_compare(const char *expected, const char *found, struct error *error);
bool digest_check_bytes(const char *expected, const void *bytes, size_t size, struct error *error);
bool digest_check_slice(const char *expected, struct slice slice, struct error *error);
