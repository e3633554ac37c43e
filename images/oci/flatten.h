/* Making the file that a guest boots from: an ext4 filesystem, then the image's defaults. */
#pragma once

#include "images/oci/builder.h"
#include "images/oci/depot.h"
#include "images/oci/documents/recipe.h"
#include "images/oci/documents/slice.h"

/* Stores the root `recipe->id`, unless it is there. There is a slice for each diff ID. */
bool flatten_layers(const struct depot *depot, const struct recipe *recipe,
                    const struct slice *layers, struct error *error);

/*
 * Stores the builder's tree, which is in the claimed file, as a root without defaults. Returns its
 * ID, which is the digest of that file. Allocated.
 */
char *flatten_tree(struct builder *builder, struct claim *claim, struct error *error);
