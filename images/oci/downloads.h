/* Bringing an image's layers into the store, several at a time. */
#pragma once

#include "images/oci/depot.h"
#include "images/oci/registry.h"

/* Afterwards each is there, and has been checked. What a failure leaves is resumed the next time.
 */
bool downloads_complete(const struct depot *depot, struct registry *registry,
                        const struct recipe *recipe, struct error *error);
