#include <errno.h>
#include <libgen.h>

#include "vmm/base/cleanup.h"
#include "vmm/guest/guest.h"
#include "vmm/guest/request.h"
#include "vmm/guest/tree.h"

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
    return request_await(stream, error) && (sent || request_violated(error));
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
