#include "tests/fuzz/script.h"

enum {
    FOLLOWS_U16 = 252,
    FOLLOWS_U32,
    FOLLOWS_U64,
    FOLLOWS_POWER,
};

uint64_t script_next(struct wire_reader *script)
{
    uint8_t first = wire_get_u8(script);
    switch (first) {
    case FOLLOWS_U16:
        return wire_get_u16(script);
    case FOLLOWS_U32:
        return wire_get_u32(script);
    case FOLLOWS_U64:
        return wire_get_u64(script);
    case FOLLOWS_POWER: {
        uint8_t code = wire_get_u8(script);
        uint64_t power = UINT64_C(1) << code % 64;
        const uint64_t neighbours[] = {power, power - 1, power + 1, -power};
        return neighbours[code / 64];
    }
    default:
        return first;
    }
}

void script_put_numbers(struct wire_writer *script, const uint64_t *numbers, size_t count)
{
    for (size_t index = 0; index < count; index++) {
        uint64_t number = numbers[index];
        if (number < FOLLOWS_U16) {
            wire_put_u8(script, number);
        } else if (number <= UINT16_MAX) {
            wire_put_u8(script, FOLLOWS_U16);
            wire_put_u16(script, number);
        } else {
            wire_put_u8(script, FOLLOWS_U64);
            wire_put_u64(script, number);
        }
    }
}
