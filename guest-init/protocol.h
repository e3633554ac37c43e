/*
 * The protocol between the host and guest-init: frames (vmm/base/frame.h) over vsock, with
 * payloads encoded as in vmm/base/wire.h.
 *
 * The host connects and sends a request. An old guest-init lives on inside every snapshot, so
 * the numbers here are never reused, and these stay as they are in every version: the version
 * at the front of a request, INIT_FAILED and INIT_SET_CLOCK.
 */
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

/* The two virtio-fs devices: live shares, and the base of a branch. */
#define INIT_TAG_LIVE "shares"
#define INIT_TAG_BASE "base"

enum {
    INIT_VERSION = 1,
    INIT_COMMAND_LIMIT = 256, /* running at once; their background processes do not count */
    INIT_MOUNT_LIMIT = 64,
    INIT_ENTROPY_SIZE = 64,
    INIT_MACHINE_ID_SIZE = 16,
    INIT_PARKED_STREAMS = 4, /* that the proxy keeps ready */
    INIT_LOOKUP_LIMIT = 8,   /* refused names in a result */
    /* How long, of the guest's running time, a restored command waits for its caller. */
    INIT_ATTACH_MILLISECONDS = 5 * 60 * 1000,
};

/* A time is a u64 of nanoseconds since the epoch. */
enum init_message {
    /*
     * Requests. Each payload starts with a u32 INIT_VERSION, and each may be answered with
     * INIT_FAILED. Another request may follow the INIT_DONE of the first two.
     */

    /* Nothing more. Only for a template, which warms its caches and then answers INIT_DONE. */
    INIT_PING = 1,
    /*
     * Time, raw entropy, raw machine-id, u8 init_arrival, u8 whether the network is open,
     * text hostname, text owner of the shares,
     * u32 count, and for each mount: text share, text path,
     * u8 init_mount_mode, u32 number of the branch; then a list of names and contents, in turn,
     * for files in /run/cordon. Answered with INIT_DONE.
     */
    INIT_CONFIGURE = 2,
    /*
     * Time, u64 random identifier, u8 init_run_flags, u16 rows, u16 columns, u64 time-out in
     * milliseconds, text user, text directory, list of arguments, list of K=V. Zero and empty
     * values mean the default. Answered with INIT_STARTED. With an identifier that is in use it
     * acts as INIT_ATTACH, so a host that saw no answer can repeat it.
     */
    INIT_RUN = 3,
    /* u64 identifier. Takes a command over from a broken connection. Answered as INIT_RUN is. */
    INIT_ATTACH = 4,
    /*
     * Text name of the source, text destination. After INIT_DONE the host sends a tree
     * (vmm/guest/tree.h), which is answered with INIT_DONE, or at any point with INIT_FAILED.
     */
    INIT_COPY_IN = 5,
    /* Text source. After INIT_DONE the guest sends a tree. */
    INIT_COPY_OUT = 6,
    /* u16 port. After INIT_DONE the connection carries that TCP stream, unframed. */
    INIT_CONNECT = 7,
    /* Nothing more. Answered with INIT_DONE if the branch has no changes, else INIT_CHANGED. */
    INIT_BRANCH_QUERY = 8,
    /* Likewise, once the changes no longer lean on the base and are all on the disk. */
    INIT_BRANCH_SETTLE = 9,
    /* Nothing more. After INIT_DONE the guest sends its changes (vmm/guest/changes.h). */
    INIT_BRANCH_EXPORT = 10,
    /* A list of paths in the base that moved. Answered with INIT_DONE once caches are dropped. */
    INIT_BRANCH_REFRESH = 11,
    /* Nothing more. From the proxy. Answered, when a program connects out, with INIT_OUTGOING. */
    INIT_PARK = 14,
    /*
     * From the monitor, with what the host has edited (struct fs_edits): a list of paths, then a
     * u32 count of u64 nodes. Answered with INIT_DONE once inotify events are raised for them.
     */
    INIT_RAISE_EVENTS = 15,

    /* Time, with no version before it and no answer. Allowed wherever a request is. */
    INIT_SET_CLOCK = 16,

    /* Empty. */
    INIT_DONE = 32,
    /* Text: one line for a person. The guest ignores whatever else the connection brings. */
    INIT_FAILED = 33,
    /* Empty. */
    INIT_CHANGED = 34,
    /* Text name or address, u16 port. Then the connection carries that TCP stream, unframed. */
    INIT_OUTGOING = 35,

    /*
     * A command's conversation. The host need not wait for INIT_STARTED. If it closes the
     * connection before the result, the command's whole tree is killed. If the transport is reset
     * instead, the command lives on; on the next connection each side repeats whatever was not
     * acknowledged, and every INIT_CLOSE, INIT_RESIZE and INIT_RESULT.
     */

    /* From the guest. Empty. */
    INIT_STARTED = 48,
    /* u8 init_channel, u64 offset in that channel, and raw bytes. Repeated bytes are dropped. */
    INIT_DATA = 49,
    /* u8 init_channel, u64 count of all the bytes that its receiver has disposed of. */
    INIT_ACKNOWLEDGE = 50,
    /* From the host. u8 init_channel: the input has ended, or an output has lost its reader. */
    INIT_CLOSE = 51,
    /* From the host. u16 rows, u16 columns. */
    INIT_RESIZE = 52,
    /*
     * From the guest, after all output; for a detached command, once it is executing.
     * u8 exit status, u8 signal, u8 init_result_flags, u32 process, u64 duration in milliseconds,
     * text why it could not be executed; then, if a closed network refused any meanwhile, a list
     * of names.
     */
    INIT_RESULT = 53,
};

enum init_arrival {
    INIT_ARRIVES_FRESH = 0,
    INIT_ARRIVES_CLONED = 1,
    INIT_ARRIVES_RESUMED = 2,
};

enum init_mount_mode {
    INIT_MOUNT_READ_WRITE = 0,
    INIT_MOUNT_READ_ONLY = 1,
    INIT_MOUNT_BRANCH = 2, /* one at most; each number is a fresh set of changes */
};

enum init_run_flags {
    INIT_RUN_TERMINAL = 1,
    INIT_RUN_DETACH = 2,
    INIT_RUN_MERGE_OUTPUT = 4, /* stderr is the same pipe as stdout, which keeps their order */
};

enum init_result_flags {
    INIT_RESULT_TIMED_OUT = 1,
    INIT_RESULT_OUT_OF_MEMORY = 2,
    INIT_RESULT_CHANGED_BRANCH = 4,
};

enum init_channel {
    INIT_CHANNEL_INPUT = 0,
    INIT_CHANNEL_OUTPUT = 1,
    INIT_CHANNEL_ERRORS = 2,
    /*
     * From the host: each byte is a signal for the command's process group, and is acknowledged
     * at once. Signal 0 only asks for that acknowledgement.
     */
    INIT_CHANNEL_SIGNALS = 3,
    INIT_CHANNEL_COUNT
};

enum {
    /*
     * A sender stops reading its source while this much is unacknowledged. So a receiver can
     * always empty the connection, and nothing waits behind data.
     */
    INIT_WINDOW = 512 << 10,
    /* On top of that comes what a pipe holds when the command exits. */
    INIT_TAIL_LIMIT = 16 << 20,
};

enum {
    INIT_STATUS_NOT_EXECUTABLE = 126,
    INIT_STATUS_NOT_FOUND = 127,
};
