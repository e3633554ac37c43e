#include "images/oci/documents/digest.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/hex.h"
#include "vmm/base/io.h"
#include "vmm/base/text.h"

struct digester digest_begin(const char *like)
{
    bool wide = like && text_starts_with(like, "sha512:");
    struct digester digest = {wide ? "sha512" : "sha256", EVP_MD_CTX_new()};
    /* Only for want of memory. */
    if (!digest.context || !EVP_DigestInit(digest.context, wide ? EVP_sha512() : EVP_sha256()))
        abort();
    return digest;
}

void digest_add(struct digester *digest, const void *bytes, size_t size)
{
    EVP_DigestUpdate(digest->context, bytes, size);
}

char *digest_finish(struct digester *digest)
{
    unsigned char bytes[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    EVP_DigestFinal(digest->context, bytes, &size);
    scoped_free char *digits = hex_encode(bytes, size);
    return text_format("%s:%s", digest->algorithm, digits);
}

void digest_clear(struct digester *digest)
{
    EVP_MD_CTX_free(take_pointer(&digest->context));
}

char *digest_of_memory(const char *like, const void *bytes, size_t size)
{
    scoped_digest struct digester digest = digest_begin(like);
    digest_add(&digest, bytes, size);
    return digest_finish(&digest);
}

char *digest_of_slice(const char *like, struct slice slice, struct error *error)
{
    enum {
        PIECE = 256 * 1024
    };
    scoped_digest struct digester digest = digest_begin(like);
    scoped_free void *buffer = allocate(PIECE, 1);
    for (uint64_t done = 0; done < slice.size; done += PIECE) {
        size_t size = MIN(slice.size - done, PIECE);
        if (!io_read_at(slice.fd, buffer, size, slice.offset + done, error))
            return NULL;
        digest_add(&digest, buffer, size);
    }
    return digest_finish(&digest);
}

bool digest_compare(const char *expected, const char *found, struct error *error)
{
    if (text_equal(expected, found))
        return true;
    error_set(error, "what should have the digest %s has %s; it is corrupt or was tampered with",
              expected, found);
    error->code = EBADMSG;
    return false;
}

bool digest_check_bytes(const char *expected, const void *bytes, size_t size, struct error *error)
{
    scoped_free char *found = digest_of_memory(expected, bytes, size);
    return digest_compare(expected, found, error);
}

bool digest_check_slice(const char *expected, struct slice slice, struct error *error)
{
    scoped_free char *found = digest_of_slice(expected, slice, error);
    return found && digest_compare(expected, found, error);
}
