#include "vmm/confined/proxy/client_hello.h"

#include <string.h>

enum {
    RECORD_FIRST_TYPE = 20,
    RECORD_HANDSHAKE = 22,
    RECORD_LAST_TYPE = 24,
    VERSION_MAJOR = 3,
    HANDSHAKE_CLIENT_HELLO = 1,
    VERSION_AND_RANDOM_SIZE = 34,
    EXTENSION_SERVER_NAME = 0,
    NAME_TYPE_HOST = 0,
    HTTPS_PORT = 443,
    SSL2_LENGTH_FLAG = 0x80,
    SSL2_TYPE_OFFSET = 2,
};

static size_t get_number(struct wire_reader *reader, int size)
{
    size_t number = 0;
    while (size-- > 0)
        number = number << 8 | wire_get_u8(reader);
    return number;
}

/* Bytes behind their length, which itself takes `length_size`. */
static struct wire_reader get_vector(struct wire_reader *reader, int length_size)
{
    size_t size = get_number(reader, length_size);
    if (reader->failed || size > reader->size) {
        *reader = (struct wire_reader){.failed = true};
        return *reader;
    }
    struct wire_reader vector = wire_reader_of(reader->data, size);
    reader->data += size;
    reader->size -= size;
    return vector;
}

static bool parse_server_name(struct wire_reader extension, uint16_t port, struct pattern *server)
{
    struct wire_reader list = get_vector(&extension, 2);
    uint8_t type = wire_get_u8(&list);
    struct wire_reader name = get_vector(&list, 2);
    char text[NETWORK_NAME_LIMIT + 2] = "";
    if (!wire_finished(&extension) || !wire_finished(&list) || type != NAME_TYPE_HOST ||
        name.size >= sizeof text)
        return false;
    memcpy(text, name.data, name.size);
    struct error ignored;
    return strlen(text) == name.size && pattern_parse_host(text, port, server, &ignored);
}

static enum client_hello_status parse_body(struct wire_reader body, uint16_t port,
                                           struct pattern *server)
{
    uint8_t skipped[VERSION_AND_RANDOM_SIZE];
    wire_get_raw(&body, skipped, sizeof skipped);
    get_vector(&body, 1); /* the session */
    get_vector(&body, 2); /* cipher suites */
    get_vector(&body, 1); /* compression methods */
    if (wire_finished(&body))
        return CLIENT_HELLO_UNNAMED;
    struct wire_reader extensions = get_vector(&body, 2);
    bool named = false;
    while (extensions.size > 0 && !extensions.failed) {
        size_t type = get_number(&extensions, 2);
        struct wire_reader extension = get_vector(&extensions, 2);
        if (type != EXTENSION_SERVER_NAME)
            continue;
        if (named || !parse_server_name(extension, port, server))
            return CLIENT_HELLO_MALFORMED;
        named = true;
    }
    if (!wire_finished(&body) || extensions.failed)
        return CLIENT_HELLO_MALFORMED;
    return named ? CLIENT_HELLO_NAMED : CLIENT_HELLO_UNNAMED;
}

static enum client_hello_status parse_records(struct wire_reader input, uint16_t port,
                                              struct pattern *server)
{
    scoped_writer struct wire_writer handshake = {0};
    while (input.size > 0) {
        /* Some servers skip other records here, which would hide the name behind them. */
        if (wire_get_u8(&input) != RECORD_HANDSHAKE)
            return CLIENT_HELLO_MALFORMED;
        get_number(&input, 2); /* the version */
        struct wire_reader fragment = get_vector(&input, 2);
        if (input.failed)
            break;
        if (fragment.size == 0)
            return CLIENT_HELLO_MALFORMED;
        wire_put_raw(&handshake, fragment.data, fragment.size);
        struct wire_reader message = wire_reader_of(handshake.data, handshake.size);
        if (wire_get_u8(&message) != HANDSHAKE_CLIENT_HELLO)
            return CLIENT_HELLO_MALFORMED;
        struct wire_reader body = get_vector(&message, 3);
        if (!message.failed)
            return parse_body(body, port, server);
    }
    return CLIENT_HELLO_INCOMPLETE;
}

enum client_hello_status client_hello_parse(struct wire_reader input, uint16_t port,
                                            struct pattern *server)
{
    /* Servers still accept TLS that opens in the format of SSL 2, which has no place for a name. */
    if (port == HTTPS_PORT && input.size > 0 && (input.data[0] & SSL2_LENGTH_FLAG)) {
        if (input.size <= SSL2_TYPE_OFFSET)
            return CLIENT_HELLO_INCOMPLETE;
        if (input.data[SSL2_TYPE_OFFSET] == HANDSHAKE_CLIENT_HELLO)
            return CLIENT_HELLO_UNNAMED;
    }
    if (input.size > 0 && (input.data[0] < RECORD_FIRST_TYPE || input.data[0] > RECORD_LAST_TYPE))
        return CLIENT_HELLO_NOT_TLS;
    if (input.size < 2)
        return CLIENT_HELLO_INCOMPLETE;
    /* A database's first byte may be a length. Some web servers overlook the version. */
    if (input.data[1] != VERSION_MAJOR && port != HTTPS_PORT)
        return CLIENT_HELLO_NOT_TLS;
    enum client_hello_status status = parse_records(input, port, server);
    return status == CLIENT_HELLO_INCOMPLETE && input.size >= CLIENT_HELLO_LIMIT
               ? CLIENT_HELLO_MALFORMED
               : status;
}
