#include <errno.h>
#include <limits.h>

#include "tests/unit/host/guest/script.h"
#include "tests/unit/unit.h"
#include "vmm/base/cleanup.h"
#include "vmm/host/guest/files.h"
#include "vmm/host/guest/jobs.h"

static const struct guest_place place = {.path = "a"};

static void add_frame(struct script *script, uint32_t type, struct wire_writer *payload)
{
    frame_put(&script->replies, type, payload->data, payload->size);
    wire_writer_clear(payload);
}

static bool stat_reply(const struct guest_file *said, struct guest_file *file, struct error *error)
{
    scoped_script struct script script = {0};
    struct wire_writer payload = {0};
    guest_file_encode(said, &payload);
    add_frame(&script, INIT_FILE, &payload);
    return guest_file_stat(script_play(&script), &place, file, error);
}

static void a_time_that_no_calendar_has_is_brought_in(unused_state)
{
    struct error error;
    scoped_guest_file struct guest_file file = {0};
    const struct guest_file said = {.path = (char *)"/a/b", .modified = INT64_MAX};
    assert_succeeds(stat_reply(&said, &file, &error));
    assert_string_equal(guest_file_name(&file), "b");
    assert_int_equal(file.modified, 253402300799);
    assert_null(file.link_target);
}

static void impossible_files_are_refused(unused_state)
{
    scoped_free char *endless = text_format("/%*s=", PATH_MAX, "");
    char *root = (char *)"/";
    const struct guest_file files[] = {
        {.path = (char *)"relative"},
        {.path = endless},
        {.path = root, .owner = endless},
        {.path = root, .size = UINT64_MAX},
        {.path = root, .modified_nanoseconds = 1000000000},
        {.path = root, .metadata = {&root, 1}},
        {.path = root, .metadata = {&endless, 1}},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(files); index++) {
        struct error error;
        scoped_guest_file struct guest_file file = {0};
        assert_false(stat_reply(&files[index], &file, &error));
        assert_mentions(&error, "protocol");
    }
}

static int code_of_refusal(uint32_t code)
{
    struct error error;
    scoped_script struct script script = {0};
    struct wire_writer payload = {0};
    wire_put_u32(&payload, code);
    wire_put_text(&payload, "no\x1b");
    add_frame(&script, INIT_REFUSED, &payload);
    assert_false(guest_file_remove(script_play(&script), &place, &error));
    assert_string_equal(error.message, "no\\x1b");
    return error.code;
}

static void a_guest_cannot_pass_for_paused_or_gone(unused_state)
{
    assert_int_equal(code_of_refusal(ENOENT), ENOENT);
    assert_int_equal(code_of_refusal(EAGAIN), 0);
    assert_int_equal(code_of_refusal(ECONNREFUSED), 0);
    assert_int_equal(code_of_refusal(UINT32_MAX), 0);
}

static void a_file_ends_only_when_the_guest_says_so(unused_state)
{
    struct error error;
    scoped_script struct script script = {0};
    scoped_writer struct wire_writer bytes = {0};
    script_add_empty(&script, INIT_BYTES);
    int stream = script_play_and_end(&script);
    assert_false(guest_file_read(stream, &bytes, &error));
    assert_mentions(&error, "protocol");
    assert_false(guest_file_read(stream, &bytes, &error));
    assert_int_equal(error.code, EPIPE);
}

static void unknown_kinds_are_refused(unused_state)
{
    struct error error;
    scoped_script struct script script = {0};
    scoped_writer struct wire_writer payload = {0};
    wire_put_u8(&payload, GUEST_CHANGE_KIND_COUNT);
    wire_put_text(&payload, "a");
    add_frame(&script, INIT_FILE_CHANGE, &payload);
    wire_put_u8(&payload, INIT_JOB_OUTPUT_TERMINAL + 1);
    wire_put_u8(&payload, 'a');
    add_frame(&script, INIT_JOB_OUTPUT, &payload);
    int stream = script_play(&script);
    scoped_guest_change struct guest_change change = {0};
    assert_false(guest_watch_next(stream, &change, &error));
    assert_mentions(&error, "protocol");
    struct guest_job_event event;
    assert_false(guest_job_next(stream, &payload, &event, &error));
    assert_mentions(&error, "protocol");
}

static void count_job(void *count, const struct guest_job_description *job)
{
    (void)job;
    ++*(int *)count;
}

static void a_list_of_jobs_is_bounded(unused_state)
{
    struct error error;
    scoped_script struct script script = {0};
    for (int process = 1; process <= INIT_COMMAND_LIMIT + 1; process++) {
        struct wire_writer payload = {0};
        wire_put_u32(&payload, process);
        wire_put_text(&payload, "tag");
        wire_put_text(&payload, "");
        wire_put_text_list(&payload, &(struct text_list){(char *[]){(char *)"sh"}, 1});
        wire_put_text_list(&payload, &(struct text_list){0});
        add_frame(&script, INIT_JOB_DESCRIPTION, &payload);
    }
    int count = 0;
    assert_false(guest_job_list(script_play(&script), count_job, &count, &error));
    assert_int_equal(count, INIT_COMMAND_LIMIT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_time_that_no_calendar_has_is_brought_in),
        cmocka_unit_test(impossible_files_are_refused),
        cmocka_unit_test(a_guest_cannot_pass_for_paused_or_gone),
        cmocka_unit_test(a_file_ends_only_when_the_guest_says_so),
        cmocka_unit_test(unknown_kinds_are_refused),
        cmocka_unit_test(a_list_of_jobs_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
