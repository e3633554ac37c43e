#include "vmm/base/crypto/base64.h"

#include <nettle/base64.h>
#include <string.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/text.h"

char *base64_encode(const void *bytes, size_t size)
{
    char *encoded = allocate(size / 3 + 2, 4);
    base64_encode_raw(encoded, size, bytes);
    return encoded;
}

bool base64_decode(const char *text, struct wire_writer *bytes)
{
    size_t length =
        strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_");
    size_t padding = strspn(text + length, "=");
    if (text[length + padding] != '\0' || padding > 2 || length % 4 == 1)
        return false;
    struct base64_decode_ctx decoder;
    base64_decode_init(&decoder);
    for (size_t index = 0; index < length; index++) {
        char standard = text[index] == '-' ? '+' : text[index] == '_' ? '/' : text[index];
        uint8_t byte;
        if (base64_decode_single(&decoder, &byte, standard) == 1)
            wire_put_u8(bytes, byte);
    }
    return true;
}

char *base64_decode_text(const char *encoded)
{
    scoped_writer struct wire_writer text = {0};
    if (!base64_decode(encoded, &text))
        return NULL;
    wire_put_u8(&text, 0);
    /* The round trip refuses a zero byte, the other alphabet and missing padding. */
    scoped_free char *again = base64_encode(text.data, strlen((char *)text.data));
    return text_equal(again, encoded) ? (char *)take_pointer(&text.data) : NULL;
}
