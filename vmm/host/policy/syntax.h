/* Bounded YAML, for policies and the service's configuration. */
#pragma once

#include <yaml.h>

#include "vmm/base/error.h"
#include "vmm/base/wire.h"

/*
 * Loads the one document in `bytes`, which may be UTF-8 or UTF-16. After a success the caller
 * deletes it; it has no root if the file holds only comments. Errors begin with `path` and a line.
 */
bool syntax_load(const char *path, const struct wire_writer *bytes, yaml_document_t *document,
                 struct error *error);

/* Whether nothing was written there: an empty value, `~` or `null`. */
bool syntax_is_null(const yaml_node_t *node);
