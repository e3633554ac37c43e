/* Both ends run in one loop, which the tests turn until nothing more can happen. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/unit/unit.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"
#include "vmm/emulator/multiplexer.h"

enum {
    ACCEPT = 1,
    REFUSE,
    NOTE,
    BLOCK_SIZE = 4096,
    TURN_LIMIT = 100000,
};

struct fixture {
    struct loop loop;
    struct multiplexer *opener, *server;
    int raw_link; /* takes the opener's place in tests of malformed frames */
    int served;   /* the far socket of the stream that was served last */
    uint32_t note;
};

struct pair {
    int near, far;
};

static struct pair make_sockets(void)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    return (struct pair){ends[0], ends[1]};
}

static void close_pair(struct pair *pair)
{
    close_fd(&pair->near);
    close_fd(&pair->far);
}
#define scoped_pair scoped(close_pair)

static bool take_note(void *context, struct frame *frame)
{
    struct fixture *fixture = context;
    fixture->note = wire_get_u32(&frame->payload);
    return frame->type == NOTE;
}

static int serve(void *context, struct frame *request, struct wire_writer *reply)
{
    struct fixture *fixture = context;
    wire_put_raw(reply, request->type == ACCEPT ? "ok" : "no", 2);
    if (request->type != ACCEPT)
        return -1;
    struct pair sockets = make_sockets();
    fixture->served = sockets.far;
    return sockets.near;
}

static int set_up_server(void **state)
{
    struct fixture *fixture = *state = allocate(1, sizeof *fixture);
    struct error error;
    assert_succeeds(loop_open(&fixture->loop, &error));
    struct pair link = make_sockets();
    fixture->raw_link = link.near;
    fixture->server = multiplexer_create(&fixture->loop, link.far,
                                         (struct multiplexer_owner){fixture, take_note, serve});
    return 0;
}

static int set_up(void **state)
{
    set_up_server(state);
    struct fixture *fixture = *state;
    fixture->opener = multiplexer_create(&fixture->loop, take_fd(&fixture->raw_link),
                                         (struct multiplexer_owner){fixture, take_note, NULL});
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;
    if (fixture->opener)
        multiplexer_destroy(fixture->opener);
    multiplexer_destroy(fixture->server);
    close_fd(&fixture->raw_link);
    loop_close(&fixture->loop);
    free(fixture);
    return 0;
}

/* False if the link broke. A loop that never comes to rest fails the test. */
static bool settle(struct fixture *fixture)
{
    struct error error;
    for (int turn = 0; turn < TURN_LIMIT; turn++) {
        if ((fixture->opener && !multiplexer_flush(fixture->opener, &error)) ||
            !multiplexer_flush(fixture->server, &error))
            return false;
        if (!io_wait(fixture->loop.epoll_fd, POLLIN, 0))
            return true;
        loop_run_once(&fixture->loop, 0);
    }
    fail_msg("the event loop spins");
    return false;
}

static void say(int fd, const char *text)
{
    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
}

/* An empty `text` expects the end of the stream. */
static void expect_text(struct fixture *fixture, int fd, const char *text)
{
    char received[64] = "";
    assert_true(settle(fixture));
    assert_int_equal(read(fd, received, sizeof received - 1), strlen(text));
    assert_string_equal(received, text);
}

static void expect_streams(struct fixture *fixture, size_t count)
{
    assert_true(settle(fixture));
    assert_int_equal(multiplexer_stream_count(fixture->opener), count);
    assert_int_equal(multiplexer_stream_count(fixture->server), count);
}

static int open_unserved(struct fixture *fixture)
{
    struct pair sockets = make_sockets();
    multiplexer_open(fixture->opener, sockets.far);
    return sockets.near;
}

static struct pair open_stream(struct fixture *fixture)
{
    struct error error;
    int near = open_unserved(fixture);
    assert_succeeds(frame_send(near, ACCEPT, NULL, &error));
    expect_text(fixture, near, "ok");
    return (struct pair){near, fixture->served};
}

static uint8_t pattern_at(size_t offset)
{
    return (uint8_t)(offset % 251);
}

/* Writes the pattern from `offset` until back-pressure stops it, and returns the new offset. */
static size_t fill(struct fixture *fixture, int fd, size_t offset)
{
    for (size_t limit = offset + 16 * MULTIPLEXER_WINDOW; offset < limit;) {
        uint8_t block[BLOCK_SIZE];
        for (size_t index = 0; index < sizeof block; index++)
            block[index] = pattern_at(offset + index);
        assert_true(settle(fixture));
        ssize_t size = write(fd, block, sizeof block);
        if (size < 0) {
            assert_int_equal(errno, EAGAIN);
            return offset;
        }
        offset += size;
    }
    fail_msg("there is no back-pressure");
    return offset;
}

static void expect_pattern(struct fixture *fixture, int fd, size_t offset, size_t end)
{
    while (offset < end) {
        uint8_t block[BLOCK_SIZE];
        assert_true(settle(fixture));
        ssize_t size = read(fd, block, sizeof block);
        assert_in_range(size, 1, end - offset);
        for (ssize_t index = 0; index < size; index++)
            assert_int_equal(block[index], pattern_at(offset++));
    }
}

static void test_request_may_arrive_in_pieces_with_data_behind_it(void **state)
{
    struct fixture *fixture = *state;
    scoped_pair struct pair stream = {open_unserved(fixture), -1};
    scoped_writer struct wire_writer bytes = {0};
    frame_put(&bytes, ACCEPT, "path", 4);
    wire_put_raw(&bytes, "early", 5);
    assert_int_equal(write(stream.near, bytes.data, 9), 9);
    expect_streams(fixture, 1);
    assert_int_equal(write(stream.near, bytes.data + 9, bytes.size - 9), bytes.size - 9);
    expect_text(fixture, stream.near, "ok");
    stream.far = fixture->served;
    expect_text(fixture, stream.far, "early");
}

static void test_refusal_is_delivered_and_then_closed(void **state)
{
    struct error error;
    scoped_fd int near = open_unserved(*state);
    assert_succeeds(frame_send(near, REFUSE, NULL, &error));
    expect_text(*state, near, "no");
    expect_text(*state, near, "");
    expect_streams(*state, 0);
}

static void test_bad_request_closes_only_its_stream(void **state)
{
    scoped_pair struct pair healthy = open_stream(*state);
    scoped_fd int huge = open_unserved(*state);
    scoped_fd int truncated = open_unserved(*state);
    say(huge, "typesize");
    say(truncated, "type");
    shutdown(truncated, SHUT_WR);
    expect_text(*state, huge, "");
    expect_text(*state, truncated, "");
    expect_streams(*state, 1);
}

static void test_credit_returns_in_both_directions(void **state)
{
    scoped_pair struct pair stream = open_stream(*state);
    for (size_t round = 0, forth = 0, back = 0; round < 3; round++) {
        size_t forth_end = fill(*state, stream.near, forth);
        size_t back_end = fill(*state, stream.far, back);
        assert_true(forth_end - forth > MULTIPLEXER_WINDOW / 2);
        assert_true(back_end - back > MULTIPLEXER_WINDOW / 2);
        expect_pattern(*state, stream.far, forth, forth_end);
        expect_pattern(*state, stream.near, back, back_end);
        forth = forth_end;
        back = back_end;
    }
}

static void test_stalled_stream_holds_up_no_other(void **state)
{
    scoped_pair struct pair stalled = open_stream(*state);
    size_t held = fill(*state, stalled.near, 0);
    scoped_pair struct pair lively = open_stream(*state);
    expect_pattern(*state, lively.far, 0, fill(*state, lively.near, 0));
    expect_pattern(*state, stalled.far, 0, held);
}

static void test_half_close_leaves_the_other_direction_open(void **state)
{
    scoped_pair struct pair stream = open_stream(*state);
    size_t size = fill(*state, stream.near, 0);
    shutdown(stream.near, SHUT_WR);
    expect_pattern(*state, stream.far, 0, size);
    expect_text(*state, stream.far, "");
    assert_false(io_wait(stream.far, POLLHUP, 0));
    say(stream.far, "answer");
    expect_text(*state, stream.near, "answer");
    shutdown(stream.far, SHUT_WR);
    expect_text(*state, stream.near, "");
    expect_streams(*state, 0);
}

static void test_close_follows_all_data_even_when_both_ways_are_full(void **state)
{
    scoped_pair struct pair stream = open_stream(*state);
    size_t size = fill(*state, stream.near, 0);
    fill(*state, stream.far, 0);
    close_fd(&stream.near);
    expect_pattern(*state, stream.far, 0, size);
    expect_streams(*state, 0);
    assert_int_equal(write(stream.far, "late", 4), -1);
}

static void test_close_after_half_close_is_a_hang_up(void **state)
{
    scoped_pair struct pair stream = open_stream(*state);
    shutdown(stream.near, SHUT_WR);
    expect_streams(*state, 1);
    close_fd(&stream.near);
    expect_streams(*state, 0);
    assert_true(io_wait(stream.far, POLLHUP, 0));
}

static void test_closes_may_cross(void **state)
{
    struct pair stream = open_stream(*state);
    say(stream.near, "unread");
    close_pair(&stream);
    expect_streams(*state, 0);
}

static void test_messages_reach_the_other_owner(void **state)
{
    struct fixture *fixture = *state;
    scoped_writer struct wire_writer payload = {0};
    wire_put_u32(&payload, 42);
    multiplexer_send(fixture->server, NOTE, &payload);
    assert_true(settle(fixture));
    assert_int_equal(fixture->note, 42);
}

static void test_closed_link_is_a_failure(void **state)
{
    struct fixture *fixture = *state;
    close_fd(&fixture->raw_link);
    assert_false(settle(fixture));
}

/* Sends raw words after opening stream 1, and says whether the link survived. */
static bool survives(const uint32_t *words, size_t count)
{
    void *state;
    set_up_server(&state);
    struct fixture *fixture = state;
    struct error error;
    const uint32_t opening[] = {MULTIPLEXER_OPEN, 4, 1};
    assert_succeeds(io_write(fixture->raw_link, opening, sizeof opening, &error));
    bool survived = settle(fixture);
    for (size_t index = 0; survived && index < count; index += BLOCK_SIZE) {
        size_t part = count - index < BLOCK_SIZE ? count - index : BLOCK_SIZE;
        assert_succeeds(io_write(fixture->raw_link, words + index, part * sizeof *words, &error));
        survived = settle(fixture);
    }
    tear_down(&state);
    return survived;
}

#define survives_words(...)                                                                        \
    survives((const uint32_t[]){__VA_ARGS__}, ARRAY_LENGTH(((const uint32_t[]){__VA_ARGS__})))

static void test_malformed_frames_end_the_link(unused_state)
{
    assert_true(survives_words(MULTIPLEXER_OPEN, 4, 2, MULTIPLEXER_DATA, 8, 2, 0));
    assert_false(survives_words(MULTIPLEXER_OPEN, 4, 1));
    assert_false(survives_words(MULTIPLEXER_OPEN, 8, 2, 0));
    assert_false(survives_words(MULTIPLEXER_DATA, 0));
    assert_false(survives_words(MULTIPLEXER_DATA, 8, 2, 0));
    assert_false(survives_words(MULTIPLEXER_DATA, FRAME_PAYLOAD_LIMIT + 1));
    assert_false(survives_words(MULTIPLEXER_CREDIT, 4, 1));
    assert_false(survives_words(MULTIPLEXER_CREDIT, 8, 1, 1));
    assert_false(survives_words(MULTIPLEXER_END, 8, 1, 0));
    assert_false(survives_words(MULTIPLEXER_CLOSE + 1, 4, 1));
    assert_false(survives_words(REFUSE, 0));
}

static void test_data_beyond_the_window_ends_the_link(unused_state)
{
    size_t count = 3 + MULTIPLEXER_WINDOW / 4 + 1;
    scoped_free uint32_t *words = allocate(count, sizeof *words);
    words[0] = MULTIPLEXER_DATA;
    words[1] = 4 + MULTIPLEXER_WINDOW;
    words[2] = 1;
    assert_true(survives(words, count - 1));
    words[1] += 4;
    assert_false(survives(words, count));
}

#define linked_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    signal(SIGPIPE, SIG_IGN);
    const struct CMUnitTest tests[] = {
        linked_test(test_request_may_arrive_in_pieces_with_data_behind_it),
        linked_test(test_refusal_is_delivered_and_then_closed),
        linked_test(test_bad_request_closes_only_its_stream),
        linked_test(test_credit_returns_in_both_directions),
        linked_test(test_stalled_stream_holds_up_no_other),
        linked_test(test_half_close_leaves_the_other_direction_open),
        linked_test(test_close_follows_all_data_even_when_both_ways_are_full),
        linked_test(test_close_after_half_close_is_a_hang_up),
        linked_test(test_closes_may_cross),
        linked_test(test_messages_reach_the_other_owner),
        cmocka_unit_test_setup_teardown(test_closed_link_is_a_failure, set_up_server, tear_down),
        cmocka_unit_test(test_malformed_frames_end_the_link),
        cmocka_unit_test(test_data_beyond_the_window_ends_the_link),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
