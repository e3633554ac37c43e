#include "tests/fuzz/devices/exchange.h"

#include <string.h>
#include <sys/param.h>

#include "tests/fuzz/fuzz.h"

enum {
    PATTERN_PERIOD = 65521, /* a prime */
    FENCE = 0x5a,
};

struct driver *exchange_driver(void)
{
    static struct driver driver;
    if (!driver.memory.host)
        driver_open(&driver);
    fuzz_require(!driver.device);
    return &driver;
}

/* `bytes` is NULL for the device's side. */
static void add_buffers(struct exchange *exchange, struct driver *driver, const uint8_t *bytes,
                        uint32_t size, uint16_t division)
{
    /* Cuts near the start, anywhere, and near the end. */
    uint32_t first = MIN(division % 64U, size), last = size - MIN(division >> 14, size - first);
    uint32_t middle = first + (division >> 6 & 255) * 257 % (last - first + 1);
    const uint32_t cuts[EXCHANGE_PARTS + 1] = {0, first, middle, last, size};
    for (size_t part = 0; part < EXCHANGE_PARTS; part++) {
        uint32_t length = cuts[part + 1] - cuts[part];
        if (length == 0 && part < EXCHANGE_PARTS - 1)
            continue;
        uint8_t *place = driver_writable(driver, length + 1).bytes;
        if (bytes)
            memcpy(place, bytes + cuts[part], length);
        place[length] = FENCE;
        exchange->buffers[exchange->count++] = (struct buffer){place, length, !bytes};
    }
}

void exchange_offer(struct exchange *exchange, struct driver *driver, uint32_t queue,
                    const struct wire_writer *request, uint32_t room, uint16_t division)
{
    exchange->count = 0;
    if (request->size > 0)
        add_buffers(exchange, driver, request->data, request->size, division);
    add_buffers(exchange, driver, NULL, room, division);
    exchange->head = driver_offer(driver, queue, exchange->buffers, exchange->count);
}

void exchange_gather(const struct exchange *exchange, struct wire_writer *reply)
{
    for (size_t index = 0; index < exchange->count; index++) {
        const struct buffer *buffer = &exchange->buffers[index];
        fuzz_require(buffer->bytes[buffer->size] == FENCE);
        if (buffer->writable)
            wire_put_raw(reply, buffer->bytes, buffer->size);
    }
}

const uint8_t *exchange_pattern(uint64_t offset)
{
    static uint8_t pattern[PATTERN_PERIOD + PATTERN_LIMIT];
    static bool filled;
    for (size_t index = 0; !filled && index < sizeof pattern; index++) {
        uint32_t place = index % PATTERN_PERIOD;
        pattern[index] = place * place * 2654435761U >> 24;
    }
    filled = true;
    return pattern + offset % PATTERN_PERIOD;
}
