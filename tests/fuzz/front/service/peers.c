#include "tests/fuzz/front/service/peers.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "tests/fuzz/tools.h"
#include "vmm/base/frame.h"
#include "vmm/base/io.h"
#include "vmm/host/grants/network.h"
#include "vmm/host/interface/leases.h"
#include "vmm/host/sandbox/audit.h"
#include "vmm/shared/protocol/protocol.h"

/* The functions that are replaced here have no argument to carry it. */
static struct peers *present;

void peers_begin(struct peers *peers)
{
    present = peers;
    peers->guest = peers->client.connect_fd = -1;
    peers->request.notes = json_object();
}

void peers_end(struct peers *peers)
{
    if (peers->request.relay)
        peers->request.relay(peers->request.relay_context, -1, &peers->request.early);
    close_fd(&peers->guest);
    present = NULL;
}

void peers_clear(struct peers *peers)
{
    free(peers->request.target);
    json_decref(peers->request.notes);
    text_list_clear(&peers->request.headers);
    wire_writer_clear(&peers->request.body);
    wire_writer_clear(&peers->written);
}

/* Passes over those that libmicrohttpd could not have given us. */
static bool next_header(struct wire_reader *headers, const char **name, const char **value)
{
    do {
        *name = wire_get_text(headers);
        *value = wire_get_text(headers);
    } while (!headers->failed && (strpbrk(*name, ":\r\n") || strpbrk(*value, "\r\n")));
    return !headers->failed;
}

const char *peers_header(const struct peers *peers, const char *name)
{
    const char *found, *value;
    for (struct wire_reader rest = peers->headers; next_header(&rest, &found, &value);) {
        if (strcasecmp(found, name) == 0)
            return value;
    }
    return NULL;
}

REPLACE(MHD_lookup_connection_value, look_up);
const char *look_up(struct MHD_Connection *connection, enum MHD_ValueKind kind, const char *name)
{
    (void)connection;
    return kind == MHD_HEADER_KIND ? peers_header(present, name) : NULL;
}

REPLACE(MHD_get_connection_values, visit_values);
int visit_values(struct MHD_Connection *connection, enum MHD_ValueKind kind,
                 MHD_KeyValueIterator visit, void *context)
{
    (void)connection;
    const char *name, *value;
    for (struct wire_reader rest = present->headers;
         kind == MHD_HEADER_KIND && next_header(&rest, &name, &value);)
        visit(context, kind, name, value);
    return 0;
}

REPLACE(MHD_get_connection_info, describe_client);
const union MHD_ConnectionInfo *describe_client(struct MHD_Connection *connection,
                                                enum MHD_ConnectionInfoType type, ...)
{
    (void)connection;
    (void)type;
    return &present->client;
}

/* The handler waits for more of the body, or for its output to be taken. */
REPLACE(coroutine_yield, play_client);
void play_client(struct coroutine *coroutine)
{
    (void)coroutine;
    struct http_request *request = &present->request;
    wire_put_raw(&request->body, request->output.data, request->output.size);
    request->output.size = 0;
    if (request->status != 0)
        return;
    struct wire_reader *body = &present->body;
    size_t size = MIN(body->size, present->step);
    request->input = wire_reader_of(body->data, size);
    *body = wire_reader_of(body->data + size, body->size - size);
    request->broken = size == 0 && present->cut;
    request->input_ended = size == 0 && !present->cut;
    present->body_used = true;
}

REPLACE(lease_open_running, open_nothing);
struct sandbox *open_nothing(struct lease *lease, struct error *error)
{
    (void)lease;
    (void)error;
    return sandbox_hand_out(&SANDBOX_CLOSED);
}

REPLACE(lease_hold, hold_nothing);
struct lease *hold_nothing(struct lease *lease)
{
    return lease;
}

/* A sandbox that is not locked comes here before each request to its guest. */
REPLACE(sandbox_relock, connect_guest);
bool connect_guest(struct sandbox *sandbox, enum sandbox_access access, struct error *error)
{
    (void)access;
    struct wire_reader answers = wire_get_bytes(&present->connections);
    close_fd(&present->guest);
    if (answers.failed)
        return failure(error, "the guest has gone");
    sandbox->guest_stream = tools_stream_of(answers, &present->guest);
    return true;
}

REPLACE(send, swallow);
ssize_t swallow(int socket, const void *bytes, size_t size, int flags)
{
    (void)socket;
    (void)flags;
    struct frame frame;
    if (frame_parse(&(struct wire_reader){bytes, size, false}, &frame) == FRAME_COMPLETE &&
        frame.type == INIT_BYTES)
        wire_put_raw(&present->written, frame.payload.data, frame.payload.size);
    return (ssize_t)size;
}

/* All that the guest will say is in the socket from the start, followed by its end. */
REPLACE(io_wait, wait_for_guest);
bool wait_for_guest(int fd, short events, int milliseconds)
{
    (void)events;
    return fd >= 0 && (milliseconds != 0 || !present->slow_guest);
}

REPLACE(audit_record, record_nothing);
void record_nothing(const struct sandbox *sandbox, const char *event, json_t *details)
{
    (void)sandbox;
    (void)event;
    fuzz_require(details);
    json_decref(details);
}

REPLACE(network_note_lookups, note_nothing);
void note_nothing(const struct sandbox *sandbox, const struct guest_result *result)
{
    (void)sandbox;
    (void)result;
}
