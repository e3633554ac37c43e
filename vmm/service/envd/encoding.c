#include "vmm/service/envd/encoding.h"

#include <openssl/evp.h>
#include <string.h>

#include "vmm/base/cleanup.h"

char *encoding_to_base64(const void *bytes, size_t size)
{
    unsigned char *encoded = allocate(size / 3 + 2, 4);
    EVP_EncodeBlock(encoded, bytes, (int)size);
    return (char *)encoded;
}

bool encoding_from_base64(const char *text, struct wire_writer *bytes)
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

json_t *encoding_text(const char *text)
{
    json_t *string = json_string(text);
    if (string)
        return string;
    scoped_free char *printable = text_printable(text, strlen(text), true);
    return json_string(printable);
}

json_t *encoding_pairs(const struct text_list *pairs)
{
    json_t *object = json_object();
    for (size_t index = 0; index < pairs->count; index++) {
        scoped_free char *key = text_copy(pairs->items[index]);
        char *value = key;
        strsep(&value, "=");
        json_object_set_new(object, key, encoding_text(value ?: ""));
    }
    return object;
}
