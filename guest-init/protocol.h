/* The protocol between the host and guest-init: frames (vmm/base/frame.h) over vsock. */
#pragma once

enum {
    /* guest-init listens here. */
    INIT_PORT_REQUESTS = 1,
    /*
     * guest-init connects to this port of the host once it listens, and is refused. Until then
     * the host holds its own connections back, so nobody polls.
     */
    INIT_PORT_READY = 2,
    /* Bytes sent to this port of the host are added to the sandbox's log. */
    INIT_PORT_LOG = 3,
};
