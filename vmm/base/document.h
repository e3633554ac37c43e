/* The JSON files in the state directory. Getters yield NULL, 0 or nothing for a wrong type. */
#pragma once

#include <jansson.h>

#include "vmm/base/files.h"

#define scoped_json __attribute__((cleanup(json_decrefp)))

/* Refuses a file whose "format" is newer than `format`. */
json_t *document_read(const char *path, int format, struct error *error);

bool document_write(const char *path, json_t *document, enum durability durability,
                    struct error *error);

/* Paths may hold any byte, so text that is not UTF-8 becomes an array of bytes. NULL is null. */
json_t *document_text(const char *text);
json_t *document_text_list(const struct text_list *list);
/* K=V, in UTF-8, as an object in which the last of each key wins. */
json_t *document_pairs(const struct text_list *list);

/* Allocated. */
char *document_get_text(json_t *object, const char *key);
int64_t document_get_integer(json_t *object, const char *key);
void document_get_text_list(json_t *object, const char *key, struct text_list *list);
void document_get_pairs(json_t *object, const char *key, struct text_list *list);
