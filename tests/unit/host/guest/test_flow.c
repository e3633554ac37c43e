#include <string.h>

#include "tests/unit/unit.h"
#include "vmm/base/cleanup.h"
#include "vmm/shared/protocol/flow.h"

static uint8_t byte_at(uint64_t offset)
{
    return (uint8_t)(offset % 251);
}

/* Hands over what `link` has queued, or loses it. */
static void deliver(struct link *link, struct flow *flow, bool lost)
{
    struct wire_reader queued = wire_reader_of(link->outbox.data, link->outbox.size);
    struct frame frame;
    while (!lost && frame_parse(&queued, &frame) == FRAME_COMPLETE) {
        assert_int_equal(wire_get_u8(&frame.payload), INIT_CHANNEL_OUTPUT);
        assert_true(frame.type == INIT_DATA ? flow_take_data(flow, &frame.payload)
                                            : flow_take_acknowledgement(flow, &frame.payload));
    }
    link->outbox.size = 0;
}

static void no_byte_is_lost_or_repeated_across_broken_connections(unused_state)
{
    scoped(flow_clear) struct flow sender = {0};
    scoped(flow_clear) struct flow receiver = {0};
    scoped(link_clear) struct link link = {0};
    uint64_t produced = 0;
    for (int round = 1; round <= 400; round++) {
        for (int count = 0; count < 30011 && flow_has_room(&sender); count++)
            wire_put_u8(&sender.buffer, byte_at(produced++));
        bool data_lost = round % 13 == 0;
        bool acknowledgement_lost = data_lost || round % 17 == 0;
        flow_put_data(&sender, INIT_CHANNEL_OUTPUT, &link);
        deliver(&link, &receiver, data_lost);
        size_t taken = round % 3 ? flow_size(&receiver) / 2 : flow_size(&receiver);
        for (size_t index = 0; index < taken; index++)
            assert_int_equal(flow_bytes(&receiver)[index], byte_at(receiver.offset + index));
        flow_drop(&receiver, taken);
        flow_put_acknowledgement(&receiver, INIT_CHANNEL_OUTPUT, &link);
        deliver(&link, &sender, acknowledgement_lost);
        if (acknowledgement_lost) {
            flow_restart_sending(&sender);
            flow_restart_receiving(&receiver);
        }
    }
    assert_true(receiver.offset > 8 * (uint64_t)INIT_WINDOW);
}

static void a_sender_that_ignores_its_credit_is_stopped(unused_state)
{
    enum {
        MEBIBYTE = 1 << 20
    };
    scoped(flow_clear) struct flow receiver = {0};
    for (bool accepted = true; accepted;) {
        assert_true(flow_size(&receiver) <= INIT_WINDOW + INIT_TAIL_LIMIT + MEBIBYTE);
        scoped_writer struct wire_writer data = {0};
        wire_put_u64(&data, flow_size(&receiver));
        memset(wire_extend(&data, MEBIBYTE), 'x', MEBIBYTE);
        struct wire_reader payload = wire_reader_of(data.data, data.size);
        accepted = flow_take_data(&receiver, &payload);
    }
    assert_true(flow_size(&receiver) >= INIT_TAIL_LIMIT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_byte_is_lost_or_repeated_across_broken_connections),
        cmocka_unit_test(a_sender_that_ignores_its_credit_is_stopped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
