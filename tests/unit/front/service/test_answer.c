#include <string.h>
#include <sys/param.h>

#include "tests/unit/unit.h"
#include "vmm/base/cleanup.h"
#include "vmm/front/service/envd/answer.h"

#define scoped_answer scoped(answer_close)

/* Feeds it all of `text` and then, if that does not complete it, the end of the stream. */
static bool parse(struct answer *answer, const char *text, size_t step)
{
    answer_open(answer, false);
    for (size_t done = 0, size = strlen(text); done < size; done += step) {
        if (!answer_parse(answer, text + done, MIN(step, size - done)))
            return false;
    }
    return answer->complete || answer_parse(answer, "", 0);
}

static void assert_body(const struct answer *answer, const char *text)
{
    assert_int_equal(answer->body.size, strlen(text));
    assert_memory_equal(answer->body.data, text, strlen(text));
}

static void an_answer_is_the_same_however_it_arrives(unused_state)
{
    static const char text[] = "HTTP/1.1 100 Continue\r\nEarly: yes\r\n\r\n"
                               "HTTP/1.1 200 OK\r\nEmpty:\r\nTransfer-Encoding: chunked\r\n\r\n"
                               "2\r\nab\r\n1\r\nc\r\n0\r\nLate: yes\r\n\r\n"
                               "HTTP/1.1 500 Smuggled\r\n\r\n";
    for (size_t step = 1; step < sizeof text; step++) {
        scoped_answer struct answer answer;
        assert_true(parse(&answer, text, step));
        assert_int_equal(answer.status, 200);
        assert_int_equal(answer.length, UINT64_MAX);
        assert_int_equal(answer.headers.count, 4);
        assert_string_equal(answer.headers.items[1], "");
        assert_string_equal(answer.headers.items[3], "chunked");
        assert_body(&answer, "abc");
    }
}

static void what_follows_a_switch_of_protocols_is_kept(unused_state)
{
    static const char text[] = "HTTP/1.1 101 Yes\r\nUpgrade: a\r\nConnection: upgrade\r\n\r\nhello";
    for (size_t step = 1; step < sizeof text; step++) {
        scoped_answer struct answer answer;
        assert_true(parse(&answer, text, step));
        assert_body(&answer, "hello");
    }
}

static void a_body_without_a_length_ends_with_the_stream(unused_state)
{
    scoped_answer struct answer answer;
    assert_true(parse(&answer, "HTTP/1.0 404 No\r\n\r\ngone", 100));
    assert_body(&answer, "gone");
}

static void nonsense_is_refused(unused_state)
{
    static const char *const texts[] = {
        "",
        "SSH-2.0\r\n",
        "HTTP/1.1 200 OK\r\n",
        "HTTP/1.1 999 Odd\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nfour",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n",
    };
    for (size_t index = 0; index < ARRAY_LENGTH(texts); index++) {
        scoped_answer struct answer answer;
        assert_false(parse(&answer, texts[index], 100));
    }
}

static void the_head_is_bounded_but_not_the_body(unused_state)
{
    scoped_free char *head =
        text_format("HTTP/1.1 200 OK\r\nA: a%*s\r\n\r\n", ANSWER_HEAD_LIMIT, "a");
    scoped_free char *body = text_format("HTTP/1.1 200 OK\r\n\r\n%*s", 3 * ANSWER_HEAD_LIMIT, "a");
    scoped_answer struct answer refused;
    scoped_answer struct answer taken;
    assert_false(parse(&refused, head, 2 * ANSWER_HEAD_LIMIT));
    assert_true(parse(&taken, body, 2 * ANSWER_HEAD_LIMIT));
    assert_int_equal(taken.body.size, 3 * ANSWER_HEAD_LIMIT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_answer_is_the_same_however_it_arrives),
        cmocka_unit_test(what_follows_a_switch_of_protocols_is_kept),
        cmocka_unit_test(a_body_without_a_length_ends_with_the_stream),
        cmocka_unit_test(nonsense_is_refused),
        cmocka_unit_test(the_head_is_bounded_but_not_the_body),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
