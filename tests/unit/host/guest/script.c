#include "tests/unit/host/guest/script.h"

#include <string.h>
#include <sys/socket.h>

#include "tests/unit/unit.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/io.h"

void script_clear(struct script *script)
{
    wire_writer_clear(&script->replies);
    wire_writer_clear(&script->heard);
    if (script->playing) {
        close_fd(&script->host);
        close_fd(&script->guest);
    }
    script->playing = false;
}

static void add(struct script *script, uint32_t type, const struct wire_writer *payload)
{
    frame_put(&script->replies, type, payload->data, payload->size);
}

void script_add_empty(struct script *script, uint32_t type)
{
    frame_put(&script->replies, type, NULL, 0);
}

void script_add_text(struct script *script, uint32_t type, const char *text)
{
    scoped_writer struct wire_writer payload = {0};
    wire_put_text(&payload, text);
    add(script, type, &payload);
}

void script_add_data(struct script *script, uint8_t channel, uint64_t offset, const char *text)
{
    scoped_writer struct wire_writer payload = {0};
    wire_put_u8(&payload, channel);
    wire_put_u64(&payload, offset);
    wire_put_raw(&payload, text, strlen(text));
    add(script, INIT_DATA, &payload);
}

void script_add_acknowledgement(struct script *script, uint8_t channel, uint64_t offset)
{
    scoped_writer struct wire_writer payload = {0};
    wire_put_u8(&payload, channel);
    wire_put_u64(&payload, offset);
    add(script, INIT_ACKNOWLEDGE, &payload);
}

void script_add_result(struct script *script, uint8_t status, uint8_t signal, uint8_t flags,
                       const char *complaint)
{
    scoped_writer struct wire_writer payload = {0};
    wire_put_u8(&payload, status);
    wire_put_u8(&payload, signal);
    wire_put_u8(&payload, flags);
    wire_put_u32(&payload, 42);
    wire_put_u64(&payload, 7);
    wire_put_text(&payload, complaint);
    add(script, INIT_RESULT, &payload);
}

int script_play(struct script *script)
{
    struct error error;
    int ends[2];
    assert_return_code(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    script->host = ends[0];
    script->guest = ends[1];
    script->playing = true;
    assert_succeeds(io_write(script->guest, script->replies.data, script->replies.size, &error));
    return script->host;
}

int script_play_and_end(struct script *script)
{
    int host = script_play(script);
    assert_return_code(shutdown(script->guest, SHUT_WR), 0);
    return host;
}

struct wire_reader script_expect(struct script *script, uint32_t type)
{
    struct error error;
    struct frame frame;
    assert_succeeds(frame_receive(script->guest, -1, &script->heard, &frame, &error));
    assert_int_equal(frame.type, type);
    return frame.payload;
}

void write_file(const char *path, const char *text)
{
    struct error error;
    assert_succeeds(files_replace(path, text, strlen(text), DURABILITY_PROCESS, &error));
}

void assert_file_holds(const char *path, const char *text)
{
    struct error error;
    scoped_writer struct wire_writer contents = {0};
    assert_succeeds(files_read(path, 1 << 20, &contents, &error));
    assert_int_equal(contents.size, strlen(text));
    assert_string_equal((const char *)contents.data, text);
}

void assert_mentions(const struct error *error, const char *text)
{
    if (!strstr(error->message, text))
        fail_msg("'%s' does not mention '%s'", error->message, text);
}
