/* Bytes as hexadecimal digits. */
#pragma once

#include <stddef.h>

/* Allocated, and in lower case. */
char *hex_encode(const void *bytes, size_t size);
