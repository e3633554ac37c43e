/* Text from people, and text for their terminals. */
#include "tests/unit/unit.h"
#include "vmm/base/document.h"

#include <string.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/text.h"
#include "vmm/base/units.h"

static void sizes_are_powers_of_1024_however_written(unused_state)
{
    static const char *const same[] = {"512M", "512MiB", "512mb", "0.5g", "512 M", "536870912"};
    static const char *const bad[] = {"", "M", "-1G", "1e3", "0x10", "inf", "1.2.3", "5X", "99P"};
    struct error error;
    uint64_t bytes = 0;
    for (size_t index = 0; index < ARRAY_LENGTH(same); index++) {
        assert_succeeds(units_parse_size(same[index], &bytes, &error));
        assert_int_equal(bytes, 512 * MEBIBYTE);
    }
    for (size_t index = 0; index < ARRAY_LENGTH(bad); index++)
        assert_false(units_parse_size(bad[index], &bytes, &error));
    assert_string_equal(units_format_size(1536).text, "1.5K");
    assert_string_equal(units_format_size(UINT64_MAX).text, "16E");
}

static void durations_add_up_and_counts_are_bounded(unused_state)
{
    static const char *const same[] = {"5400", "90m", "1.5h", "1h30m", "5400000ms"};
    static const char *const bad[] = {"", "0", "-1s", "1h30", "1w", "3651d", "s"};
    static const char *const bad_counts[] = {"",   "0",  "9",  "-1",
                                             "+2", " 2", "2x", "18446744073709551618"};
    struct error error;
    uint64_t value = 0;
    for (size_t index = 0; index < ARRAY_LENGTH(same); index++) {
        assert_succeeds(units_parse_duration(same[index], &value, &error));
        assert_int_equal(value, 5400000);
    }
    for (size_t index = 0; index < ARRAY_LENGTH(bad); index++)
        assert_false(units_parse_duration(bad[index], &value, &error));
    for (size_t index = 0; index < ARRAY_LENGTH(bad_counts); index++)
        assert_false(units_parse_count(bad_counts[index], 1, 8, &value, &error));
    assert_succeeds(units_parse_count("8", 1, 8, &value, &error));
    assert_int_equal(value, 8);
    assert_string_equal(units_format_age(119).text, "119s");
    assert_string_equal(units_format_age(120).text, "2m");
}

static void only_harmless_characters_reach_a_terminal(unused_state)
{
    static const char *const cases[][2] = {
        {"caf\xc3\xa9 \xf0\x9f\x8c\xb3", "caf\xc3\xa9 \xf0\x9f\x8c\xb3"},
        {"\x1b[2J\r\n\x7f", "\\x1b[2J\\x0d\\x0a\\x7f"},
        {"\xc2\x9b", "\\xc2\\x9b"},                   /* an 8-bit control */
        {"\xe0\x80\xaf", "\\xe0\\x80\\xaf"},          /* overlong */
        {"\xed\xa0\x80", "\\xed\\xa0\\x80"},          /* a surrogate */
        {"\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80"}, /* beyond Unicode */
        {"\xe2\x80\xac", "\\xe2\\x80\\xac"},          /* changes direction */
        {"\xe2\x82", "\\xe2\\x82"},                   /* cut short */
    };
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        size_t size = strlen(cases[index][0]);
        scoped_free void *exact = memcpy(allocate(size, 1), cases[index][0], size);
        scoped_free char *text = text_printable(exact, size, false);
        assert_string_equal(text, cases[index][1]);
    }
    scoped_free char *laid_out = text_printable("a\t\0\r\n", 5, true);
    assert_string_equal(laid_out, "a\t\\x00\\x0d\n");
}

static void bytes_that_are_not_utf8_have_two_encodings_in_json(unused_state)
{
    scoped_json json_t *all = json_pack("[oooo]", document_text("\a"), document_escaped_text("\a"),
                                        document_text("a\xff"), document_escaped_text("a\xff"));
    scoped_free char *text = json_dumps(all, JSON_COMPACT);
    assert_string_equal(text, "[\"\\u0007\",\"\\u0007\",[97,255],\"a\\\\xff\"]");
}

static void a_word_is_quoted_only_if_a_shell_needs_that(unused_state)
{
    static const char *const cases[][2] = {
        {"a/b.c", "a/b.c"}, {"", "''"}, {"a *", "'a *'"}, {"''", "''\\'''\\'''"}};
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        scoped_free char *quoted = text_shell_quote(cases[index][0]);
        assert_string_equal(quoted, cases[index][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_powers_of_1024_however_written),
        cmocka_unit_test(durations_add_up_and_counts_are_bounded),
        cmocka_unit_test(only_harmless_characters_reach_a_terminal),
        cmocka_unit_test(a_word_is_quoted_only_if_a_shell_needs_that),
        cmocka_unit_test(bytes_that_are_not_utf8_have_two_encodings_in_json),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
