/*
 * What an OCI image says of how to run commands in it. It is kept at the end of the image's file,
 * behind the filesystem, so it goes wherever the image goes, and both sides can read it without
 * parsing a filesystem: the fields in wire encoding, zeros, their u32 size and a u64 magic number.
 */
#pragma once

#include "vmm/base/error.h"
#include "vmm/base/wire.h"

/* Owns its strings. Zeroed, it is that of an image that says nothing. */
struct image_defaults {
    char *user;      /* NAME or UID, either with an optional :GROUP */
    char *directory; /* absolute */
    struct text_list environment;
    struct text_list entrypoint;
    struct text_list command;
};

/* Those of an OCI image always do, and name a user and a directory. */
static inline bool image_defaults_exist(const struct image_defaults *defaults)
{
    return defaults->user && defaults->directory;
}

void image_defaults_clear(struct image_defaults *defaults);
#define scoped_image_defaults __attribute__((cleanup(image_defaults_clear)))

/* Into an empty `trailer`, which becomes a whole number of blocks. */
bool image_defaults_encode(const struct image_defaults *defaults, struct wire_writer *trailer,
                           struct error *error);

/* From a file or a block device, which need have none. `defaults` starts zeroed. */
bool image_defaults_read(const char *path, struct image_defaults *defaults, struct error *error);
