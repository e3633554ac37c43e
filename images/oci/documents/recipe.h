/* What an image's index, manifest and configuration say, wherever they come from. All untrusted. */
#pragma once

#include <jansson.h>

#include "vmm/shared/protocol/image_defaults.h"

/* The type of the configuration of what is no image, but one of our snapshots. */
#define RECIPE_SNAPSHOT_TYPE "application/vnd.cordon.snapshot.config.v1+json"

enum {
    RECIPE_DOCUMENT_LIMIT = 4 << 20,
    RECIPE_LAYER_LIMIT = 256,
};

struct blob {
    char *digest; /* passes image_is_digest */
    uint64_t size;
};

/* Zeroed, it is empty. */
struct recipe {
    /* The configuration's digest. Through the diff IDs it covers every byte of the image. */
    char *id;
    struct image_defaults defaults;
    struct text_list diff_ids; /* the digests of the layers, uncompressed, the lowest first */
    struct blob *layers;       /* as a manifest lists them; as many as there are diff IDs */
    size_t layer_count;
};

void recipe_clear(struct recipe *recipe);
#define scoped_recipe __attribute__((cleanup(recipe_clear)))

/* Where documents come from. What `read` returns is checked here. */
struct recipe_source {
    bool (*read)(void *context, const char *digest, bool manifest, struct wire_writer *bytes,
                 struct error *error);
    void *context;
    const char *architecture; /* the one to choose, such as amd64 */
};

/* Whether it has a valid digest and size. */
bool recipe_check_descriptor(json_t *descriptor, struct error *error);

/* The document that a descriptor refers to, checked against it. */
bool recipe_read_described(json_t *descriptor, bool manifest, const struct recipe_source *source,
                           struct wire_writer *bytes, struct error *error);

/* A manifest itself, or from an index the manifest for Linux on that architecture. */
json_t *recipe_find_manifest(json_t *document, const struct recipe_source *source,
                             struct error *error);

/* From a manifest or an index. */
bool recipe_resolve(struct recipe *recipe, json_t *document, const struct recipe_source *source,
                    struct error *error);

/* Fills all but `layers`. */
bool recipe_read_configuration(struct recipe *recipe, const struct wire_writer *bytes,
                               const char *architecture, struct error *error);

json_t *recipe_parse_document(const struct wire_writer *bytes, const char *what,
                              struct error *error);
