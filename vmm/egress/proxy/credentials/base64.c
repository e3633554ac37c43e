#include "vmm/egress/proxy/credentials/base64.h"

#include <openssl/evp.h>
#include <string.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/text.h"

char *base64_encode(const void *bytes, size_t size)
{
    unsigned char *encoded = allocate(size / 3 + 2, 4);
    EVP_EncodeBlock(encoded, bytes, (int)size);
    return (char *)encoded;
}

char *base64_decode_text(const char *encoded)
{
    size_t length = strlen(encoded);
    scoped_free char *text = allocate(length + 1, 1);
    if (EVP_DecodeBlock((unsigned char *)text, (const unsigned char *)encoded, (int)length) < 0)
        return NULL;
    /* OpenSSL counts padding as zero bytes, so only a round trip tells those from real ones. */
    scoped_free char *again = base64_encode(text, strlen(text));
    return text_equal(again, encoded) ? take_pointer(&text) : NULL;
}
