#include <fcntl.h>
#include <pthread.h>
#include <pty.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "tests/unit/host/guest/script.h"
#include "tests/unit/unit.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"
#include "vmm/host/guest/guest.h"

/* One call of guest_run, which may go through both scripts. Its output is in two files. */
struct fixture {
    struct script first;
    struct script second;
    struct guest_command command;
    struct guest_streams streams;
    struct guest_result result;
    struct error error;
    bool succeeded;
    pthread_t thread;
};

static int reconnect(void *context, struct error *error)
{
    struct script *second = context;
    if (!second->playing) {
        error_set(error, "the guest is gone");
        return -1;
    }
    return fcntl(second->host, F_DUPFD_CLOEXEC, 0);
}

static int set_up(void **state)
{
    int status = scratch_enter(state);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGTERM, SIG_DFL);
    return status;
}
#define run_test_case(test) cmocka_unit_test_setup_teardown(test, set_up, scratch_leave)

static void fixture_open(struct fixture *fixture)
{
    *fixture = (struct fixture){0};
    text_list_add(&fixture->command.arguments, "true");
    fixture->streams = (struct guest_streams){
        .input = -1,
        .output = open("output", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600),
        .errors = open("errors", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600),
        .reconnect = reconnect,
        .context = &fixture->second,
    };
}

static void fixture_close(struct fixture *fixture)
{
    script_clear(&fixture->first);
    script_clear(&fixture->second);
    text_list_clear(&fixture->command.arguments);
    close_fd(&fixture->streams.input);
    close_fd(&fixture->streams.output);
    close_fd(&fixture->streams.errors);
}

#define FIXTURE(name)                                                                              \
    scoped(fixture_close) struct fixture name;                                                     \
    fixture_open(&(name))

static void *call(void *context)
{
    struct fixture *fixture = context;
    fixture->succeeded = guest_run(fixture->first.host, &fixture->command, &fixture->streams,
                                   &fixture->result, &fixture->error);
    return NULL;
}

static bool run_to_end(struct fixture *fixture)
{
    script_play_and_end(&fixture->first);
    call(fixture);
    return fixture->succeeded;
}

/* Leaves the test to play the guest, which has received the request. */
static void start(struct fixture *fixture)
{
    script_add_empty(&fixture->first, INIT_STARTED);
    script_play(&fixture->first);
    assert_int_equal(pthread_create(&fixture->thread, NULL, call, fixture), 0);
    script_expect(&fixture->first, INIT_RUN);
}

static void finish(struct fixture *fixture)
{
    struct error error;
    scoped_script struct script ending = {0};
    script_add_result(&ending, 0, 0, 0, "");
    assert_succeeds(
        io_write(fixture->first.guest, ending.replies.data, ending.replies.size, &error));
    pthread_join(fixture->thread, NULL);
    assert_true(fixture->succeeded);
}

static void expect_close(struct script *script, uint8_t channel)
{
    struct wire_reader payload = script_expect(script, INIT_CLOSE);
    assert_int_equal(wire_get_u8(&payload), channel);
}

static void expect_data(struct script *script, uint8_t channel, const char *bytes, size_t size)
{
    struct wire_reader payload = script_expect(script, INIT_DATA);
    assert_int_equal(wire_get_u8(&payload), channel);
    wire_get_u64(&payload);
    assert_int_equal(payload.size, size);
    assert_memory_equal(payload.data, bytes, size);
}

static void output_and_status_arrive(unused_state)
{
    FIXTURE(fixture);
    script_add_empty(&fixture.first, INIT_STARTED);
    script_add_data(&fixture.first, INIT_CHANNEL_OUTPUT, 0, "out");
    script_add_data(&fixture.first, INIT_CHANNEL_ERRORS, 0, "err");
    script_add_result(&fixture.first, 127, 0, 0, "not\x1b found");
    assert_true(run_to_end(&fixture));
    assert_int_equal(fixture.result.status, 127);
    assert_string_equal(fixture.result.complaint, "not\\x1b found");
    assert_file_holds("output", "out");
    assert_file_holds("errors", "err");
    assert_int_equal(fcntl(fixture.streams.output, F_GETFL) & O_NONBLOCK, 0);
}

static void signals_and_time_outs_have_their_statuses(unused_state)
{
    static const uint8_t cases[][2] = {{INIT_RESULT_OUT_OF_MEMORY, 137},
                                       {INIT_RESULT_TIMED_OUT, 124}};
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        FIXTURE(fixture);
        fixture.command.timeout_milliseconds = UINT64_MAX;
        script_add_empty(&fixture.first, INIT_STARTED);
        script_add_result(&fixture.first, 0, SIGKILL, cases[index][0], "");
        assert_true(run_to_end(&fixture));
        assert_int_equal(fixture.result.status, cases[index][1]);
        assert_int_equal(fixture.result.out_of_memory, index == 0);
    }
}

static void add_violation(struct script *script, int which)
{
    if (which > 0)
        script_add_empty(script, INIT_STARTED);
    if (which == 0)
        script_add_result(script, 0, 0, 0, "before the start");
    if (which == 1)
        script_add_data(script, INIT_CHANNEL_OUTPUT, 1, "after a gap");
    if (which == 2)
        script_add_data(script, INIT_CHANNEL_INPUT, 0, "against the stream");
    if (which == 3)
        script_add_data(script, INIT_CHANNEL_COUNT, 0, "on no channel");
    if (which == 4)
        script_add_acknowledgement(script, INIT_CHANNEL_INPUT, UINT64_MAX);
    if (which == 5)
        script_add_result(script, 0, 200, 0, "by no signal");
    if (which == 6)
        script_add_result(script, 0, 0, INIT_RESULT_TIMED_OUT, "without a time-out");
    if (which == 7)
        script_add_empty(script, INIT_RESULT);
    if (which == 8)
        wire_put_u64(&script->replies, UINT64_MAX);
}

static void protocol_violations_are_failures(unused_state)
{
    for (int which = 0; which <= 8; which++) {
        FIXTURE(fixture);
        add_violation(&fixture.first, which);
        assert_false(run_to_end(&fixture));
        assert_mentions(&fixture.error, "protocol");
    }
}

static uint64_t expect_identifier(struct script *script, uint32_t type)
{
    struct wire_reader request = script_expect(script, type);
    wire_get_u32(&request);
    if (type == INIT_RUN)
        wire_get_u64(&request);
    return wire_get_u64(&request);
}

static void a_broken_connection_loses_and_repeats_nothing(unused_state)
{
    FIXTURE(fixture);
    script_add_empty(&fixture.first, INIT_STARTED);
    script_add_data(&fixture.first, INIT_CHANNEL_OUTPUT, 0, "one ");
    script_add_data(&fixture.first, INIT_CHANNEL_OUTPUT, 4, "two ");
    fixture.first.replies.size -= 2;
    script_add_empty(&fixture.second, INIT_STARTED);
    script_add_data(&fixture.second, INIT_CHANNEL_OUTPUT, 0, "one two three");
    script_add_result(&fixture.second, 3, 0, 0, "");
    script_play(&fixture.second);
    assert_true(run_to_end(&fixture));
    assert_int_equal(fixture.result.status, 3);
    assert_file_holds("output", "one two three");
    assert_int_equal(expect_identifier(&fixture.first, INIT_RUN),
                     expect_identifier(&fixture.second, INIT_ATTACH));
    expect_close(&fixture.second, INIT_CHANNEL_INPUT);
}

static void an_unanswered_request_is_repeated_under_its_identifier(unused_state)
{
    FIXTURE(fixture);
    script_add_text(&fixture.second, INIT_FAILED, "rolled back");
    script_play(&fixture.second);
    assert_false(run_to_end(&fixture));
    assert_string_equal(fixture.error.message, "rolled back");
    assert_int_equal(expect_identifier(&fixture.first, INIT_RUN),
                     expect_identifier(&fixture.second, INIT_RUN));
}

static void reconnecting_is_bounded(unused_state)
{
    FIXTURE(fixture);
    script_play_and_end(&fixture.second);
    assert_false(run_to_end(&fixture));
    assert_mentions(&fixture.error, "broke before the command ended");
}

static void output_is_merged_only_when_it_has_one_destination(unused_state)
{
    for (int merged = 0; merged < 2; merged++) {
        FIXTURE(fixture);
        if (merged)
            assert_return_code(dup2(fixture.streams.output, fixture.streams.errors), 0);
        script_add_text(&fixture.first, INIT_FAILED, "enough");
        assert_false(run_to_end(&fixture));
        struct wire_reader request = script_expect(&fixture.first, INIT_RUN);
        wire_get_u32(&request);
        wire_get_u64(&request);
        wire_get_u64(&request);
        assert_int_equal(wire_get_u8(&request), merged ? INIT_RUN_MERGE_OUTPUT : 0);
    }
}

static void a_file_can_be_the_input(unused_state)
{
    FIXTURE(fixture);
    write_file("input", "typed");
    fixture.streams.input = open("input", O_RDONLY | O_CLOEXEC);
    start(&fixture);
    expect_data(&fixture.first, INIT_CHANNEL_INPUT, "typed", 5);
    expect_close(&fixture.first, INIT_CHANNEL_INPUT);
    finish(&fixture);
}

static void the_guest_hears_when_the_reader_leaves(unused_state)
{
    FIXTURE(fixture);
    int ends[2];
    assert_return_code(pipe2(ends, O_CLOEXEC), 0);
    close_fd(&fixture.streams.output);
    fixture.streams.output = ends[1];
    start(&fixture);
    expect_close(&fixture.first, INIT_CHANNEL_INPUT);
    close(ends[0]);
    expect_close(&fixture.first, INIT_CHANNEL_OUTPUT);
    finish(&fixture);
}

static void output_that_cannot_be_written_is_a_failure(unused_state)
{
    FIXTURE(fixture);
    close_fd(&fixture.streams.output);
    fixture.streams.output = open("/dev/full", O_WRONLY | O_CLOEXEC);
    script_add_empty(&fixture.first, INIT_STARTED);
    script_add_data(&fixture.first, INIT_CHANNEL_OUTPUT, 0, "lost");
    script_add_result(&fixture.first, 0, 0, 0, "");
    assert_false(run_to_end(&fixture));
    assert_mentions(&fixture.error, "No space left");
}

static void signals_pass_a_blocked_output(unused_state)
{
    FIXTURE(fixture);
    int ends[2];
    assert_return_code(pipe2(ends, O_CLOEXEC), 0);
    int capacity = fcntl(ends[1], F_GETPIPE_SZ);
    scoped_free char *filling = allocate(capacity, 1);
    assert_int_equal(write(ends[1], filling, capacity), capacity);
    close_fd(&fixture.streams.errors);
    fixture.streams.errors = ends[1];
    fixture.streams.forward_signals = true;
    script_add_empty(&fixture.first, INIT_STARTED);
    script_add_data(&fixture.first, INIT_CHANNEL_ERRORS, 0, "stuck");
    script_play(&fixture.first);
    assert_int_equal(pthread_create(&fixture.thread, NULL, call, &fixture), 0);
    script_expect(&fixture.first, INIT_RUN);
    expect_close(&fixture.first, INIT_CHANNEL_INPUT);
    pthread_kill(fixture.thread, SIGTERM); // NOLINT(*-bad-signal-to-kill-thread,cert-pos44-c)
    expect_data(&fixture.first, INIT_CHANNEL_SIGNALS, (const char[]){SIGTERM}, 1);
    close(ends[0]);
    finish(&fixture);
}

static void a_terminal_is_lent_and_can_always_be_taken_back(unused_state)
{
    FIXTURE(fixture);
    scoped_fd int master = -1;
    struct winsize size = {.ws_row = 40, .ws_col = 120};
    assert_return_code(openpty(&master, &fixture.streams.input, NULL, NULL, &size), 0);
    fixture.command.terminal = fixture.streams.forward_signals = true;
    start(&fixture);
    struct termios modes;
    assert_return_code(tcgetattr(master, &modes), 0);
    assert_false(modes.c_lflag & ICANON);

    size.ws_row = 50;
    assert_return_code(ioctl(master, TIOCSWINSZ, &size), 0);
    pthread_kill(fixture.thread, SIGWINCH);
    struct wire_reader resize = script_expect(&fixture.first, INIT_RESIZE);
    assert_int_equal(wire_get_u16(&resize), 50);

    assert_int_equal(write(master, "\x1c\x1c\x1c", 3), 3);
    pthread_join(fixture.thread, NULL);
    assert_true(fixture.succeeded);
    assert_int_equal(fixture.result.status, 128 + SIGKILL);
    assert_return_code(tcgetattr(master, &modes), 0);
    assert_true(modes.c_lflag & ICANON);
}

static void the_host_ends_a_time_out_that_the_guest_does_not(unused_state)
{
    FIXTURE(fixture);
    fixture.command.timeout_milliseconds = 1;
    start(&fixture);
    pthread_join(fixture.thread, NULL);
    assert_true(fixture.succeeded);
    assert_true(fixture.result.timed_out);
    assert_int_equal(fixture.result.status, 124);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        run_test_case(output_and_status_arrive),
        run_test_case(signals_and_time_outs_have_their_statuses),
        run_test_case(protocol_violations_are_failures),
        run_test_case(a_broken_connection_loses_and_repeats_nothing),
        run_test_case(an_unanswered_request_is_repeated_under_its_identifier),
        run_test_case(reconnecting_is_bounded),
        run_test_case(output_is_merged_only_when_it_has_one_destination),
        run_test_case(a_file_can_be_the_input),
        run_test_case(the_guest_hears_when_the_reader_leaves),
        run_test_case(output_that_cannot_be_written_is_a_failure),
        run_test_case(signals_pass_a_blocked_output),
        run_test_case(a_terminal_is_lent_and_can_always_be_taken_back),
        run_test_case(the_host_ends_a_time_out_that_the_guest_does_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
