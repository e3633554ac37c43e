/* A tar archive, plain or compressed, whose uncompressed bytes are counted and hashed as they pass.
 */
#pragma once

#include <archive.h>

#include "images/oci/documents/slice.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/error.h"

struct tarball;

/* `diff_id` is the digest of the uncompressed archive, and is borrowed; or NULL. */
struct tarball *tarball_open(struct slice source, const char *diff_id, uint64_t byte_limit,
                             struct error *error);
void tarball_destroy(struct tarball *tarball);
DEFINE_CLEANUP(tarball)

/* The reader of its entries. Borrowed. */
struct archive *tarball_entries(const struct tarball *tarball);

/* If reading entries failed for a reason below the tar format, puts that reason in `error`. */
void tarball_explain(const struct tarball *tarball, struct error *error);

/* Reads whatever follows the last entry, and checks the digest. */
bool tarball_finish(struct tarball *tarball, struct error *error);
