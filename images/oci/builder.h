/* Having a jailed process build a filesystem (images/oci/documents/unpacking.h). */
#pragma once

#include "images/oci/depot.h"
#include "images/oci/documents/slice.h"
#include "images/oci/documents/unpacking.h"
#include "vmm/host/store/unpacker.h"

struct builder {
    const struct depot *depot;
    struct unpacker unpacker;
    int channel;
    int image; /* borrowed */
    bool is_empty;
};

#define BUILDER_CLOSED ((struct builder){.channel = -1})
void builder_close(struct builder *builder);
#define scoped_builder scoped(builder_close)

/* Empties the file `image`, in which it will build. */
bool builder_start(struct builder *builder, const struct depot *depot, int image,
                   struct error *error);

/*
 * Adds a tar archive, plain or compressed. With a `diff_id`, which it must have uncompressed, it is
 * a layer; with NULL, no name in it is special.
 */
bool builder_add(struct builder *builder, struct slice source, const char *diff_id,
                 struct error *error);

/* For an archive that the caller makes: BUILD_ARCHIVE, each BUILD_DATA, and then builder_end. */
bool builder_send(struct builder *builder, enum build_message type, const void *bytes, size_t size,
                  struct error *error);
bool builder_end(struct builder *builder, struct error *error);

/* Where the builder says that a file of its tree is. It can change those bytes at any time. */
bool builder_find(struct builder *builder, const char *path, struct slice *member,
                  struct error *error);

/* Afterwards the file holds the filesystem, and no longer changes. */
bool builder_finish(struct builder *builder, struct error *error);
