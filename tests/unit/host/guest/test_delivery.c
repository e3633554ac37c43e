#include <errno.h>

#include "tests/unit/host/guest/script.h"
#include "tests/unit/unit.h"
#include "vmm/host/guest/delivery.h"
#include "vmm/host/guest/guest.h"

static void add_stamps(struct script *script, size_t count, uint64_t stamp)
{
    scoped_writer struct wire_writer payload = {0};
    for (; count > 0; count--)
        wire_put_u64(&payload, stamp);
    frame_put(&script->replies, INIT_BYTES, payload.data, payload.size);
}

static bool deliver_two(struct script *script, uint64_t stamps[2], struct error *error)
{
    const struct delivery_step step = {.kind = DELIVERY_REMOVAL, .path = "a"};
    scoped(delivery_clear) struct delivery delivery = {.stream = script_play_and_end(script)};
    return delivery_begin(&delivery, &(struct delivery_options){0}, error) &&
           delivery_add(&delivery, &step, NULL, error) &&
           delivery_add(&delivery, &step, NULL, error) && delivery_finish(&delivery, stamps, error);
}

static void only_one_valid_stamp_for_each_step_is_accepted(unused_state)
{
    static const struct {
        size_t count;
        uint64_t stamp;
        bool valid;
    } answers[] = {
        {2, 7, true}, {0, 7, false}, {1, 7, false}, {3, 7, false}, {2, DELIVERY_ANY_STAMP, false}};
    for (size_t index = 0; index < ARRAY_LENGTH(answers); index++) {
        struct error error;
        uint64_t stamps[2];
        scoped_script struct script script = {0};
        script_add_empty(&script, INIT_DONE);
        add_stamps(&script, answers[index].count, answers[index].stamp);
        script_add_empty(&script, INIT_DONE);
        assert_int_equal(deliver_two(&script, stamps, &error), answers[index].valid);
    }
}

static void a_refusal_keeps_only_the_codes_that_it_may_have(unused_state)
{
    static const int codes[][2] = {
        {EAGAIN, EAGAIN}, {EBUSY, EBUSY}, {ENOSPC, ENOSPC}, {ECONNREFUSED, 0}};
    for (size_t index = 0; index < ARRAY_LENGTH(codes); index++) {
        struct error error;
        uint64_t stamps[2];
        scoped_script struct script script = {0};
        scoped_writer struct wire_writer payload = {0};
        wire_put_u32(&payload, codes[index][0]);
        wire_put_text(&payload, "no");
        script_add_empty(&script, INIT_DONE);
        frame_put(&script.replies, INIT_REFUSED, payload.data, payload.size);
        assert_false(deliver_two(&script, stamps, &error));
        assert_int_equal(error.code, codes[index][1]);
    }
}

static void only_a_refused_greeting_means_an_old_guest(unused_state)
{
    struct error error;
    scoped_script struct script old = {0}, silent = {0};
    script_add_text(&old, INIT_FAILED, "it lacks request 18");
    assert_false(guest_greet(script_play(&old), "share", 0, &error));
    assert_int_equal(error.code, ENOSYS);
    assert_false(guest_greet(script_play_and_end(&silent), "share", 0, &error));
    assert_int_equal(error.code, EPIPE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_one_valid_stamp_for_each_step_is_accepted),
        cmocka_unit_test(a_refusal_keeps_only_the_codes_that_it_may_have),
        cmocka_unit_test(only_a_refused_greeting_means_an_old_guest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
