#include <errno.h>
#include <libgen.h>
#include <sys/param.h>

#include "vmm/base/cleanup.h"
#include "vmm/host/guest/guest.h"
#include "vmm/host/guest/request.h"
#include "vmm/shared/protocol/tree.h"

bool guest_copy_in(int stream, const char *host_path, const char *guest_path, struct error *error)
{
    scoped_writer struct wire_writer payload = request_begin();
    /* The guest needs the source's name, and has no business knowing where it is. */
    scoped_free char *source = text_copy(host_path);
    wire_put_text(&payload, basename(source));
    wire_put_text(&payload, guest_path);
    if (!request_exchange(stream, INIT_COPY_IN, &payload, error))
        return false;
    bool sent = tree_send(stream, host_path, REQUEST_PATIENCE_MILLISECONDS, error);
    /* A guest that interrupts has a reason to give. */
    if (!sent && error->code != EPIPE)
        return false;
    return request_conclude(stream, error) && (sent || request_violated(error));
}

bool guest_copy_program(int stream, const uint8_t *bytes, size_t size, const char *guest_path,
                        struct error *error)
{
    scoped_writer struct wire_writer payload = request_begin();
    wire_put_text(&payload, "");
    wire_put_text(&payload, guest_path);
    scoped_writer struct wire_writer entry = {0};
    wire_put_text(&entry, "");
    wire_put_u16(&entry, 0755);
    wire_put_u64(&entry, 0);
    wire_put_u32(&entry, 0);
    wire_put_text(&entry, "");
    scoped_writer struct wire_writer tree = {0};
    frame_put(&tree, TREE_FILE, entry.data, entry.size);
    for (size_t offset = 0; offset < size; offset += INIT_PIECE_SIZE)
        frame_put(&tree, TREE_DATA, bytes + offset, MIN(size - offset, INIT_PIECE_SIZE));
    frame_put(&tree, TREE_CLOSE, NULL, 0);
    frame_put(&tree, TREE_END, NULL, 0);
    return request_exchange(stream, INIT_COPY_IN, &payload, error) &&
           request_flush(stream, &tree, error) && request_conclude(stream, error);
}

bool guest_copy_out(int stream, const char *guest_path, const char *host_path, uint64_t limit,
                    struct error *error)
{
    scoped_writer struct wire_writer payload = request_begin();
    wire_put_text(&payload, guest_path);
    struct tree_destination destination = {.path = host_path, .source = guest_path, .limit = limit};
    return request_exchange(stream, INIT_COPY_OUT, &payload, error) &&
           tree_receive(stream, &destination, REQUEST_PATIENCE_MILLISECONDS, error);
}
