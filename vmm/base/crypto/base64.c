#include "vmm/base/crypto/base64.h"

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

bool base64_decode(const char *text, struct wire_writer *bytes)
{
    size_t length =
        strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_");
    size_t padding = strspn(text + length, "=");
    if (text[length + padding] != '\0' || padding > 2 || length % 4 == 1)
        return false;
    /* OpenSSL takes only whole groups of the standard alphabet. */
    size_t padded = (length + 3) / 4 * 4;
    scoped_free unsigned char *standard = memset(allocate(padded + 1, 1), '=', padded);
    for (size_t index = 0; index < length; index++)
        standard[index] = text[index] == '-' ? '+' : text[index] == '_' ? '/' : text[index];
    size_t room = padded / 4 * 3;
    int decoded = EVP_DecodeBlock(wire_extend(bytes, room), standard, (int)padded);
    bytes->size -= room - length * 3 / 4;
    return decoded >= 0;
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
