/* OpenSSL's base64, on allocated memory. */
#pragma once

#include <stddef.h>

char *base64_encode(const void *bytes, size_t size);

/* Allocated. NULL unless `encoded` is the base64 of a string. */
char *base64_decode_text(const char *encoded);
