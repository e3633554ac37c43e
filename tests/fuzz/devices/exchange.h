/* A sound descriptor chain whose bytes are divided among buffers as an input chooses. */
#pragma once

#include "tests/unit/devices/driver.h"

enum {
    EXCHANGE_PARTS = 4, /* at most, in each direction */
    PATTERN_LIMIT = 512 << 10,
};

struct exchange {
    struct buffer buffers[2 * EXCHANGE_PARTS];
    size_t count;
    uint16_t head;
};

/* One driver, without a device, serves every input: mapping its memory anew would be slow. */
struct driver *exchange_driver(void);

/* With a `division` of 0, the request and the `room` for the reply are one buffer each. */
void exchange_offer(struct exchange *exchange, struct driver *driver, uint32_t queue,
                    const struct wire_writer *request, uint32_t room, uint16_t division);

/* Appends all of the room to `reply`. Fails if the device wrote just past any buffer. */
void exchange_gather(const struct exchange *exchange, struct wire_writer *reply);

/* Up to PATTERN_LIMIT bytes from `offset` of an endless stream, in which a slip shows. */
const uint8_t *exchange_pattern(uint64_t offset);
