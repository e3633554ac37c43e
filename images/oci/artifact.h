/*
 * A snapshot as an OCI artifact (docs/internals/formats.md): its description is the configuration,
 * and each of its parts (vmm/host/saves/archive.h) is a layer.
 *
 * A snapshot that was pushed or pulled records which blob each of its parts is. Those records are
 * all that tells what need not be compressed or fetched again, so they go when their files do.
 */
#pragma once

#include "images/oci/registry/registry.h"
#include "vmm/host/saves/archive.h"

struct artifact_part {
    char *name;
    struct blob blob; /* without a digest until it is known */
    bool placed;      /* it is where it was to go */
    bool transferred; /* and had to be sent there */
};

/* Zeroed, it is empty. Owns its strings. */
struct artifact {
    char *reference; /* with its registry, and with a tag or a digest */
    char *digest;    /* of the manifest */
    struct artifact_part *parts;
    size_t count;
};

void artifact_clear(struct artifact *artifact);
#define scoped_artifact __attribute__((cleanup(artifact_clear)))

/* Gives it its reference, and fills a zeroed `name`. */
bool artifact_name(struct artifact *artifact, const char *reference, struct image_name *name,
                   struct error *error);

/* Adds the snapshot's parts, whose blobs are yet to be known. */
void artifact_list_parts(struct artifact *artifact, const struct snapshot *snapshot);

json_t *artifact_encode_manifest(const struct artifact *artifact, const struct blob *configuration);

/* Checks that an untrusted manifest is a snapshot's, and returns the description in it. */
json_t *artifact_read_description(json_t *manifest, const struct recipe_source *source,
                                  struct error *error);

/* Gives the listed parts their blobs, from an untrusted manifest. */
bool artifact_read_layers(struct artifact *artifact, json_t *manifest, struct error *error);

/* Writes the record that snapshot_read_origin reads. */
bool artifact_record(const struct artifact *artifact, const struct snapshot *snapshot,
                     struct error *error);

/* Fills a zeroed `artifact`. False if the snapshot has no record, or a damaged one. */
bool artifact_read_record(struct artifact *artifact, const struct snapshot *snapshot);

/* Calls `visit` with each snapshot that has a record, while it is locked against removal. */
void artifact_visit_recorded(const struct runtime *runtime,
                             void (*visit)(void *context, const struct snapshot *snapshot,
                                           const struct artifact *recorded),
                             void *context);

/* As `--json` shows a transfer. */
json_t *artifact_describe(const struct artifact *artifact, const struct snapshot *snapshot);

/* A file without a name on the state directory's filesystem, which no interruption leaves behind.
 */
int artifact_open_scratch(const struct runtime *runtime, struct error *error);
