#include <sys/param.h>

#include "vmm/base/frame.h"
#include "vmm/host/guest/request.h"
#include "vmm/shared/protocol/changes.h"

enum {
    STAMPS_PER_FRAME = CHANGES_BLOCK_SIZE / sizeof(uint64_t),
};

bool changes_ask(int socket, const struct changes_wish *wish, struct error *error)
{
    scoped_writer struct wire_writer outbox = {0};
    scoped_writer struct wire_writer payload = {0};
    for (size_t index = 0; index < wish->known_count; payload.size = 0) {
        for (size_t end = MIN(index + STAMPS_PER_FRAME, wish->known_count); index < end; index++)
            wire_put_u64(&payload, wish->known[index]);
        frame_put(&outbox, CHANGES_KNOWN, payload.data, payload.size);
        if (outbox.size >= CHANGES_BLOCK_SIZE && !request_flush(socket, &outbox, error))
            return false;
    }
    for (size_t index = 0; index < wish->paths.count; index++, payload.size = 0) {
        wire_put_text(&payload, wish->paths.items[index]);
        frame_put(&outbox, CHANGES_WANTED, payload.data, payload.size);
    }
    frame_put(&outbox, CHANGES_END, NULL, 0);
    return request_flush(socket, &outbox, error);
}
