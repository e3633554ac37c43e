/*
 * JSON to and from text, with Jansson's results at a fraction of its cost, which every command pays
 * for a sandbox's record, and the front ends for each byte of a file or of output. Only the usual
 * is handled here: integers, and strings that need no \u escape. The rest is passed on to Jansson.
 */
#pragma once

#include <jansson.h>

#include "vmm/base/wire.h"

/* As json_stringn. `bytes` may be NULL if there are none. */
json_t *json_text_string(const void *bytes, size_t size);

/* As json_loadb, whose `flags` may only allow more. A NUL must follow the `size` bytes. */
json_t *json_text_parse(const char *text, size_t size, size_t flags, json_error_t *fault);

enum json_layout {
    JSON_LAYOUT_INDENTED,  /* JSON_INDENT(2) */
    JSON_LAYOUT_LINE,      /* JSON_COMPACT */
    JSON_LAYOUT_ASCII_LINE /* JSON_COMPACT | JSON_ENSURE_ASCII */
};

/* Appends what json_dumps would give. `value` must not contain itself. */
void json_text_put(struct wire_writer *text, json_t *value, enum json_layout layout);

/* The same, and then a newline. Allocated. */
char *json_text_format(json_t *value, enum json_layout layout);
