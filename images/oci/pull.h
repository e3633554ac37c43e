#pragma once

#include "images/oci/depot.h"

/* Asks the registry what `name` stands for now, and stores that. Call before any thread starts. */
bool pull_image(const struct depot *depot, const struct image_name *name, struct error *error);
