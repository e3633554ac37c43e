#include "tests/unit/unit.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/frame.h"

static void values_are_little_endian_and_unaligned(unused_state)
{
    scoped_writer struct wire_writer writer = {0};
    wire_put_u8(&writer, 1);
    wire_put_u16(&writer, 0x0302);
    wire_put_u64(&writer, 0x0b0a090807060504);
    wire_put_text(&writer, "z");
    assert_int_equal(writer.size, 17);
    assert_memory_equal(writer.data, "\1\2\3\4\5\6\7\10\11\12\13\2\0\0\0z", 17);
    for (size_t size = 0; size <= writer.size; size++) {
        scoped_free void *exact = memcpy(allocate(size, 1), writer.data, size);
        struct wire_reader reader = wire_reader_of(exact, size);
        assert_int_equal(wire_get_u8(&reader), size >= 1);
        assert_int_equal(wire_get_u16(&reader), size >= 3 ? 0x0302 : 0);
        assert_int_equal(wire_get_u64(&reader), size >= 11 ? 0x0b0a090807060504 : 0);
        assert_string_equal(wire_get_text(&reader), size == 17 ? "z" : "");
        assert_int_equal(wire_finished(&reader), size == 17);
    }
    wire_consume(&writer, 15);
    assert_string_equal((char *)writer.data, "z");
}

static void malformed_text_fails_the_reader_for_good(unused_state)
{
    static const char cases[][9] = {"\0\0\0\0abcd", "\3\0\0\0abcd", "\3\0\0\0a\0\0d",
                                    "\377\377\377\377abc"};
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        struct wire_reader reader = wire_reader_of(cases[index], 8);
        assert_string_equal(wire_get_text(&reader), "");
        assert_int_equal(wire_get_u8(&reader), 0);
        assert_true(reader.failed);
    }
}

static void a_lists_count_cannot_outrun_its_bytes(unused_state)
{
    scoped_text_list struct text_list list = {0};
    struct wire_reader reader = wire_reader_of("\377\377\377\377\2\0\0\0a", 10);
    wire_get_text_list(&reader, &list);
    assert_true(reader.failed);
    assert_in_range(list.count, 1, 2);
}

static void a_frame_is_taken_only_when_complete(unused_state)
{
    scoped_writer struct wire_writer writer = {0};
    struct frame frame;
    frame_put(&writer, 7, "abc", 3);
    wire_put_u32(&writer, 8);
    wire_put_u32(&writer, FRAME_PAYLOAD_LIMIT + 1);
    for (size_t size = 0; size < FRAME_HEADER_SIZE + 3; size++) {
        struct wire_reader reader = wire_reader_of(writer.data, size);
        assert_int_equal(frame_parse(&reader, &frame), FRAME_INCOMPLETE);
        assert_true(reader.size == size && !reader.failed);
    }
    struct wire_reader reader = wire_reader_of(writer.data, writer.size);
    assert_int_equal(frame_parse(&reader, &frame), FRAME_COMPLETE);
    assert_int_equal(frame.type, 7);
    assert_memory_equal(frame.payload.data, "abc", 3);
    assert_int_equal(frame_parse(&reader, &frame), FRAME_TOO_LARGE);
}

static void receiving_tells_silence_from_excess_and_the_end(unused_state)
{
    scoped_writer struct wire_writer buffer = {0};
    struct frame frame = {0};
    struct error error;
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    scoped_fd int near = ends[0];
    scoped_fd int far = ends[1];
    assert_false(frame_receive(near, 0, &buffer, &frame, &error));
    assert_int_equal(error.code, ETIMEDOUT);
    assert_succeeds(frame_send(far, 5, NULL, &error));
    assert_int_equal(write(far, (uint32_t[]){6, UINT32_MAX, 7, 1}, 16), 16);
    close_fd(&far);
    assert_succeeds(frame_receive(near, -1, &buffer, &frame, &error));
    assert_int_equal(frame.type, 5);
    assert_false(frame_receive(near, -1, &buffer, &frame, &error));
    assert_non_null(strstr(error.message, "over the limit"));
    assert_false(frame_receive(near, -1, &buffer, &frame, &error));
    assert_int_equal(error.code, EPIPE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_are_little_endian_and_unaligned),
        cmocka_unit_test(malformed_text_fails_the_reader_for_good),
        cmocka_unit_test(a_lists_count_cannot_outrun_its_bytes),
        cmocka_unit_test(a_frame_is_taken_only_when_complete),
        cmocka_unit_test(receiving_tells_silence_from_excess_and_the_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
