/*
 * A FUSE server that turns each request into the system call that it stands for. Unlike devices/fs
 * it confines nothing: the emulated host is no security boundary, and may do whatever we may.
 */
#pragma once

#include "devices/virtio/queue.h"
#include "vmm/emulator/rootfs/nodes.h"

/*
 * Names and attributes are never cached, so a change made outside shows at once. Contents are
 * dropped at each open, or with `keeps_contents` only when the size or modification time changes.
 */
struct passthrough {
    struct nodes nodes;
    bool keeps_contents;
};

/* Serves one request. Returns the number of bytes of reply. */
uint32_t passthrough_serve(struct passthrough *server, struct virtqueue_chain *chain);
