/* OCI layouts and what `docker save` writes: images as files, in a directory or an archive. */
#pragma once

#include "images/oci/builder.h"

struct bundle {
    const char *directory;   /* NULL for an archive */
    struct builder *archive; /* otherwise the one that has read it */
    int *descriptors;        /* of the directory's files, for as long as slices of them are used */
    size_t descriptor_count;
};

void bundle_close(struct bundle *bundle);
#define scoped_bundle __attribute__((cleanup(bundle_close)))

/* Whether it is one at all, and not a root filesystem. */
bool bundle_holds_images(struct bundle *bundle);

/*
 * Stores the root of the image that is tagged `tag`; or if that is NULL, of the only one or the
 * one that is called as `name` is. Returns its ID. Allocated.
 */
char *bundle_flatten(struct bundle *bundle, const struct depot *depot, const char *tag,
                     const struct image_name *name, struct error *error);
