#include "tests/unit/unit.h"

#include <string.h>
#include <sys/param.h>

#include "vmm/base/cleanup.h"
#include "vmm/confined/proxy/client_hello.h"

static void put_number(struct wire_writer *writer, size_t number)
{
    wire_put_u16(writer, __builtin_bswap16((uint16_t)number));
}

/* Appends a ClientHello that has `name` in each of `count` extensions. */
static void put_hello(struct wire_writer *records, const char *name, size_t count,
                      size_t record_size)
{
    static const uint8_t start[] = {3, 3, [35] = 0, 2, 0x13, 1, 1, 0};
    size_t length = strlen(name);
    size_t extensions_size = count * (length + 9);
    scoped_writer struct wire_writer message = {0};
    put_number(&message, 0x0100);
    put_number(&message, sizeof start + 2 + extensions_size);
    wire_put_raw(&message, start, sizeof start);
    put_number(&message, extensions_size);
    while (count-- > 0) {
        put_number(&message, 0);
        put_number(&message, length + 5);
        put_number(&message, length + 3);
        wire_put_u8(&message, 0);
        put_number(&message, length);
        wire_put_raw(&message, name, length);
    }
    for (size_t offset = 0; offset < message.size; offset += record_size) {
        size_t size = MIN(record_size, message.size - offset);
        wire_put_raw(records, "\x16\x03\x01", 3);
        put_number(records, size);
        wire_put_raw(records, message.data + offset, size);
    }
}

static enum client_hello_status parse(const void *bytes, size_t size, uint16_t port)
{
    struct pattern server;
    return client_hello_parse(wire_reader_of(bytes, size), port, &server);
}

static void the_name_is_found_however_the_hello_is_split(unused_state)
{
    for (size_t record_size = 1; record_size < 70; record_size++) {
        scoped_writer struct wire_writer hello = {0};
        put_hello(&hello, "A.com", 1, record_size);
        for (size_t size = 0; size < hello.size; size++)
            assert_int_equal(parse(hello.data, size, 1), CLIENT_HELLO_INCOMPLETE);
        struct pattern server;
        assert_int_equal(client_hello_parse(wire_reader_of(hello.data, hello.size), 1, &server),
                         CLIENT_HELLO_NAMED);
        assert_string_equal(server.name, "a.com");
    }
}

static void no_name_two_names_and_a_hidden_name_are_told_apart(unused_state)
{
    static const struct {
        const char *before;
        size_t before_size, count;
        enum client_hello_status status;
    } cases[] = {
        {"", 0, 0, CLIENT_HELLO_UNNAMED},
        {"", 0, 2, CLIENT_HELLO_MALFORMED},
        {"\x15\x03\x01\x00\x02\x01\x5a", 7, 1, CLIENT_HELLO_MALFORMED},
        {"\x16\x03\x01\x00\x00", 5, 1, CLIENT_HELLO_MALFORMED},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        scoped_writer struct wire_writer hello = {0};
        wire_put_raw(&hello, cases[index].before, cases[index].before_size);
        put_hello(&hello, "a.com", cases[index].count, 512);
        assert_int_equal(parse(hello.data, hello.size, 1), cases[index].status);
    }
}

static void other_protocols_are_recognised_at_once(unused_state)
{
    assert_int_equal(parse("G", 1, 443), CLIENT_HELLO_NOT_TLS);
    assert_int_equal(parse("\x16\x00\x00\x01", 4, 3306), CLIENT_HELLO_NOT_TLS);
    assert_int_equal(parse("\x16\x00\x00\x01", 4, 443), CLIENT_HELLO_INCOMPLETE);
    assert_int_equal(parse("\x80\x2e\x01\x03\x03", 5, 443), CLIENT_HELLO_UNNAMED);
    assert_int_equal(parse("\x80\x2e", 2, 443), CLIENT_HELLO_INCOMPLETE);
    assert_int_equal(parse("\x80\x2e\x00", 3, 443), CLIENT_HELLO_NOT_TLS);
    assert_int_equal(parse("\x80", 1, 3306), CLIENT_HELLO_NOT_TLS);
}

static void damage_to_a_name_never_yields_a_shorter_one(unused_state)
{
    scoped_writer struct wire_writer hello = {0};
    put_hello(&hello, "a.com-b.org", 1, 512);
    for (size_t index = 0; index < hello.size; index++) {
        uint8_t kept = hello.data[index];
        for (int value = 0; value < 256; value++) {
            hello.data[index] = (uint8_t)value;
            struct pattern server;
            if (client_hello_parse(wire_reader_of(hello.data, hello.size), 443, &server) ==
                CLIENT_HELLO_NAMED)
                assert_string_not_equal(server.name, "a.com");
        }
        hello.data[index] = kept;
    }
}

static void an_endless_hello_is_given_up(unused_state)
{
    scoped_free uint8_t *bytes = allocate(CLIENT_HELLO_LIMIT, 1);
    memcpy(bytes, (const uint8_t[]){22, 3, 1, 0xff, 0xff}, 5);
    assert_int_equal(parse(bytes, CLIENT_HELLO_LIMIT, 443), CLIENT_HELLO_MALFORMED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_name_is_found_however_the_hello_is_split),
        cmocka_unit_test(no_name_two_names_and_a_hidden_name_are_told_apart),
        cmocka_unit_test(other_protocols_are_recognised_at_once),
        cmocka_unit_test(damage_to_a_name_never_yields_a_shorter_one),
        cmocka_unit_test(an_endless_hello_is_given_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
