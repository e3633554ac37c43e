/*
 * The store of images, in the state directory:
 *
 *   images/blobs/DIGEST    layers as they were downloaded
 *   images/roots/DIGEST    finished images
 *   images/names/NAME.json for each name, its root and the blobs that it came from
 *
 * A blob or root is written as DIGEST.part, under that file's flock, and renamed once it is whole
 * and flushed; a name is written last. So whatever has its name is complete, whenever a writer
 * dies. Writers share the lock on images/, and collection takes it alone.
 */
#pragma once

#include <jansson.h>

#include "vmm/host/store/images.h"

#define SHELF_IMAGE_BLOBS "images/blobs"

struct depot {
    const struct runtime *runtime;
    uint64_t byte_limit; /* of one image */
    int lock;
};

#define DEPOT_CLOSED ((struct depot){.lock = -1})

/* For adding to it. */
bool depot_open(struct depot *depot, const struct runtime *runtime, struct error *error);
void depot_close(struct depot *depot);
#define scoped_depot __attribute__((cleanup(depot_close)))

/* The right to write one file. */
struct claim {
    char *path;    /* where it is to be */
    char *partial; /* where it is */
    int fd;        /* -1 if it has been written already */
    bool keep;     /* what was written, for the next to resume, if it is not published */
};

#define CLAIM_EMPTY ((struct claim){.fd = -1})

/* Waits for any other writer of it. The file holds whatever an earlier one left. */
bool depot_claim(const struct depot *depot, const char *shelf, const char *name,
                 struct claim *claim, struct error *error);
bool claim_publish(struct claim *claim, struct error *error);
void claim_release(struct claim *claim);
#define scoped_claim __attribute__((cleanup(claim_release)))

/* Has `name` lead to the root `id`. `digest` is its manifest's in a registry, or NULL. */
bool depot_set_name(const struct depot *depot, const struct image_name *name, const char *id,
                    const char *digest, const struct text_list *blobs, struct error *error);

/* Every image, the built-in ones first, as `image ls --json` shows them. */
json_t *depot_describe_all(const struct runtime *runtime, struct error *error);

bool depot_remove_name(const struct runtime *runtime, const char *name, struct error *error);

struct depot_collected {
    size_t files;
    uint64_t bytes;
};

/*
 * Deletes the blobs and roots that no name leads to, and those roots' templates. If `thorough` it
 * waits for writers, and deletes unfinished files too; if not, it does nothing beside a writer.
 */
bool depot_collect(const struct runtime *runtime, bool thorough, struct depot_collected *collected,
                   struct error *error);
