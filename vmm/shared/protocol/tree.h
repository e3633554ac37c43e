/*
 * A file or a directory tree as frames (vmm/base/frame.h) on a socket. Shared with guest-init.
 *
 *   tree      = entry TREE_END
 *   entry     = TREE_FILE TREE_DATA* TREE_CLOSE | TREE_DIRECTORY entry* TREE_CLOSE | TREE_SYMLINK
 *
 * An entry's payload is: text name, u16 permission bits, u64 seconds and u32 nanoseconds of its
 * modification time, text target of a symbolic link. A name is one component, so the format has
 * no way to spell a path. The first entry's name is empty: the receiver chooses it.
 *
 * Owners, set-id bits and hard links are not carried. Devices, FIFOs and sockets inside a
 * directory are left out.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "vmm/base/error.h"

/* Distinct from every init_message, as the two share a connection. */
enum tree_message {
    TREE_FILE = 64,
    TREE_DIRECTORY = 65,
    TREE_SYMLINK = 66,
    TREE_DATA = 67,   /* raw bytes */
    TREE_CLOSE = 68,  /* empty */
    TREE_END = 69,    /* empty */
    TREE_FAILED = 70, /* text; may come at any point, and ends the stream */
};

enum {
    TREE_DEPTH_LIMIT = 256, /* directories inside one another */
    TREE_PERMISSION_BITS = 0777,
};

/*
 * Sends `path`, following no symbolic link at its end or below it. `patience` is how many
 * milliseconds the peer may stall; negative is for ever. If the peer speaks or closes, sending
 * stops with the code EPIPE. Any other failure is also reported to the peer.
 */
bool tree_send(int socket, const char *path, int patience, struct error *error);

struct tree_destination {
    /*
     * As for `cp -r SOURCE PATH`: into an existing directory the tree goes under the last
     * component of `source`, and otherwise it becomes `path`. But a `path` that is itself a
     * symbolic link is refused, as an earlier tree may have planted it.
     */
    const char *path;
    const char *source;
    uint64_t limit; /* on the disk space that it takes, or 0; beyond it the code is EFBIG */
    bool give_away; /* what is created gets this owner */
    uid_t uid;
    gid_t gid;
};

/*
 * Receives a hostile tree. Nothing outside the destination is touched, and no symbolic link is
 * followed. Existing directories are merged into and keep their attributes; files and links are
 * replaced, each whole or not at all.
 */
bool tree_receive(int socket, const struct tree_destination *destination, int patience,
                  struct error *error);
