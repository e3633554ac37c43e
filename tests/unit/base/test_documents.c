/* The quick ways to JSON, times and paths, against the libraries' own. */
#include "tests/unit/unit.h"
#include "vmm/base/document.h"

#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/json_text.h"

static void assert_formats_alike(json_t *value, enum json_layout layout, size_t flags)
{
    scoped_free char *theirs = json_dumps(value, flags);
    scoped_free char *line = text_format("%s\n", theirs);
    scoped_free char *ours = json_text_format(value, layout);
    assert_string_equal(ours, line);
}

static void assert_treated_alike(const char *text, size_t size)
{
    scoped_json json_t *theirs = json_loadb(text, size, 0, NULL);
    scoped_json json_t *ours = json_text_parse(text, size, 0, NULL);
    assert_true(theirs ? json_equal(ours, theirs) : !ours);
    if (!theirs)
        return;
    assert_formats_alike(ours, JSON_LAYOUT_INDENTED, JSON_INDENT(2));
    assert_formats_alike(ours, JSON_LAYOUT_LINE, JSON_COMPACT);
    assert_formats_alike(ours, JSON_LAYOUT_ASCII_LINE, JSON_COMPACT | JSON_ENSURE_ASCII);
}

static void json_is_read_and_written_as_jansson_does_whatever_byte_is_damaged(unused_state)
{
    static const char *const samples[] = {
        "{\n \"a\": [0, 10, true, false, null, \"\", [], {}], \"\": {\"b\":\"c d\"}, \"a2\":1}\n",
        "{\"most\":9223372036854775807,\"most\":922337203685477580}",
        "{\"caf\xc3\xa9\":\"\\u001b\\\"\x7f\xc3\xa9\",\"n\":[-1,1.5]}",
        "{\"text\":\"a line of some length\\n\\tand \\\"caf\xc3\xa9\\\" on the next\\r\\n\\\\\"}",
        "{\"deep\":[[[[[[[[[[[[[[[[[[1]]]]]]]]]]]]]]]]]]}",
    };
    for (size_t sample = 0; sample < ARRAY_LENGTH(samples); sample++) {
        size_t size = strlen(samples[sample]);
        assert_treated_alike(samples[sample], size);
        for (size_t place = 0; place < size; place++) {
            scoped_free char *text = text_copy(samples[sample]);
            for (int byte = 0; byte <= UINT8_MAX; byte++) {
                text[place] = (char)byte;
                assert_treated_alike(text, size);
            }
            scoped_free char *cut = strndup(samples[sample], place);
            assert_treated_alike(cut, place);
        }
    }
}

static void times_agree_with_gmtime_for_five_centuries(unused_state)
{
    for (time_t seconds = 0; seconds < (time_t)500 * 365 * 86400; seconds += 3 * 86400 - 1201) {
        struct tm parts;
        char expected[40];
        strftime(expected, sizeof expected, "%FT%T.007Z", gmtime_r(&seconds, &parts));
        scoped_json json_t *found = document_time(seconds * 1000 + 7);
        assert_string_equal(json_string_value(found), expected);
    }
}

static void paths_resolve_as_with_realpath(unused_state)
{
    static const char *const paths[] = {
        "/",
        "",
        ".",
        "/proc",
        "/proc/",
        "//proc",
        "/proc/..",
        "/proc/self",
        "/proc/self/absent",
        "/absent/..",
        "/dev/null/below",
        "/proc/./sys",
    };
    for (size_t index = 0; index < ARRAY_LENGTH(paths); index++) {
        scoped_free char *theirs = realpath(paths[index], NULL);
        int code = errno;
        scoped_free char *ours = files_resolve(paths[index]);
        assert_true(theirs ? text_equal(ours, theirs) : !ours && errno == code);
    }
}

static void strings_are_joined_at_any_length(unused_state)
{
    char piece[600] = "";
    for (size_t length = 0; length + 1 < sizeof piece; piece[length++] = 'x') {
        char expected[sizeof piece + 8];
        snprintf(expected, sizeof expected, "a/%s%s.", piece, "%s");
        scoped_free char *joined = text_format("a/%s%s.", piece, "%s");
        assert_string_equal(joined, expected);
    }
    scoped_free char *mixed = text_format("%s%%%d%s", "a", 1, "b");
    assert_string_equal(mixed, "a%1b");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(json_is_read_and_written_as_jansson_does_whatever_byte_is_damaged),
        cmocka_unit_test(times_agree_with_gmtime_for_five_centuries),
        cmocka_unit_test(paths_resolve_as_with_realpath),
        cmocka_unit_test(strings_are_joined_at_any_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
