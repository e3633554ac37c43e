/*
 * JSON to and from text, with Jansson's results at a fraction of its cost, which every command pays
 * for a sandbox's record. Only what Cordon usually writes is handled here: integers, and ASCII that
 * needs no escape. The rest is passed on to Jansson.
 */
#pragma once

#include <jansson.h>

#include "vmm/base/wire.h"

/* As json_loadb with no flags. A NUL must follow the `size` bytes. */
json_t *json_text_parse(const char *text, size_t size);

enum json_layout {
    JSON_LAYOUT_INDENTED,  /* JSON_INDENT(2) */
    JSON_LAYOUT_ASCII_LINE /* JSON_COMPACT | JSON_ENSURE_ASCII */
};

/* As json_dumps, and then a newline. Allocated. `value` must not contain itself. */
char *json_text_format(json_t *value, enum json_layout layout);
