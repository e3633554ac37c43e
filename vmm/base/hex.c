#include "vmm/base/hex.h"

#include <stdint.h>
#include <stdio.h>

#include "vmm/base/cleanup.h"

char *hex_encode(const void *bytes, size_t size)
{
    char *text = allocate(size + 1, 2);
    for (size_t index = 0; index < size; index++)
        snprintf(text + 2 * index, 3, "%02x", ((const uint8_t *)bytes)[index]);
    return text;
}
