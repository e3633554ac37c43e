#pragma once

#include "images/oci/builder.h"

/* Adds a directory's tree, entering no other filesystem. What the caller owns becomes root's. */
bool directory_send(struct builder *builder, const char *path, struct error *error);
