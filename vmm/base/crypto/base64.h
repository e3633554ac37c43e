/* Nettle's base64, on allocated memory. */
#pragma once

#include <stddef.h>

#include "vmm/base/wire.h"

char *base64_encode(const void *bytes, size_t size);

/* Takes either alphabet, with or without padding. Appends to `bytes`. */
bool base64_decode(const char *text, struct wire_writer *bytes);

/* Allocated. NULL unless `encoded` is the base64 of a string. */
char *base64_decode_text(const char *encoded);
