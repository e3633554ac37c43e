/*
 * How cordon-unpack-image is used. Each of its two jobs runs in a jail of its own.
 *
 *   decompress OFFSET SIZE  Copies that slice of stdin to stdout, without its compression, if any.
 *   build BYTE_LIMIT        Makes an ext4 filesystem in stdout, an empty file, as the frames on
 *                           stdin ask. If one fails it exits.
 *
 * A last argument is what the policy requires of the jail, as vmm/host/store/unpacker.h says.
 *
 * The caller passes a layer from the one to the other, and takes its digest on the way. So a
 * filesystem is stored under an image's ID only if its builder saw that image's layers and no more.
 */
#pragma once

#include "vmm/base/error.h"
#include "vmm/base/units.h"

enum build_message {
    BUILD_LAYER = 1, /* a tar archive with whiteouts follows */
    BUILD_ARCHIVE,   /* one in which no name is special follows */
    BUILD_DATA,      /* some of its bytes, at least one */
    BUILD_END,    /* of the archive. The answer is BUILD_DONE with u8 whether the tree is empty */
    BUILD_FIND,   /* text path. BUILD_DONE with u64 offset in stdout and size; or BUILD_ABSENT */
    BUILD_FINISH, /* it writes the filesystem and exits */
    BUILD_DONE,
    BUILD_ABSENT, /* text reason */
};

/* A directory may hold a socket, but tar cannot. It is sent as a FIFO that has this attribute. */
#define BUILD_SOCKET_ATTRIBUTE "cordon.socket"

static inline bool unpacking_refuse_size(uint64_t byte_limit, struct error *error)
{
    return failure(error,
                   "the image passes the limit of %s; if you trust it, raise CORDON_IMAGE_LIMIT",
                   units_format_size(byte_limit).text);
}
