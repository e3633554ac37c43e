/* Bringing an image's layers into the store, several at a time. */
#pragma once

#include "images/oci/depot.h"
#include "images/oci/registry/registry.h"

/* Afterwards each is there, and has been checked. What a failure leaves is resumed the next time.
 */
bool downloads_complete(const struct depot *depot, struct registry *registry,
                        const struct recipe *recipe, struct error *error);

/* Whether all of `fd` is the blob. After a mismatch of digests the error's code is EBADMSG. */
bool downloads_check(const struct blob *blob, int fd, struct error *error);
