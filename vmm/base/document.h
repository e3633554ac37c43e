/* The JSON files in the state directory. Getters yield NULL, 0 or nothing for a wrong type. */
#pragma once

#include <jansson.h>
#include <string.h>

#include "vmm/base/files.h"

#define scoped_json __attribute__((cleanup(json_decrefp)))

/* Refuses a file whose "format" is newer than `format`. */
json_t *document_read(const char *path, int format, struct error *error);

bool document_write(const char *path, json_t *document, enum durability durability,
                    struct error *error);

/*
 * JSON holds only UTF-8, and a path may hold any byte, so there are two encodings. Both leave UTF-8
 * as it is. document_text writes anything else as an array of bytes, which can be read back; NULL
 * is null. document_escaped writes it as a longer string, with text_printable's \xNN.
 */
json_t *document_text(const char *text);
json_t *document_escaped(const void *bytes, size_t size);

static inline json_t *document_escaped_text(const char *text)
{
    return document_escaped(text, strlen(text));
}

/* Sets a member to document_text, unless `text` is NULL. `key` is ASCII. */
void document_put_text(json_t *object, const char *key, const char *text);

/* Milliseconds since the epoch, as RFC 3339 writes them. */
json_t *document_time(int64_t milliseconds);
json_t *document_text_list(const struct text_list *list);
/* K=V as an object in which the last of each key wins. A bare K has an empty value. */
json_t *document_pairs(const struct text_list *list, json_t *(*encode)(const char *text));

/* Allocated. */
char *document_get_text(json_t *object, const char *key);
/* Borrowed. For a member that is known to be UTF-8. */
const char *document_get_string(const json_t *object, const char *key);
bool document_get_flag(const json_t *object, const char *key);
int64_t document_get_integer(json_t *object, const char *key);
void document_get_text_list(json_t *object, const char *key, struct text_list *list);
void document_get_pairs(json_t *object, const char *key, struct text_list *list);

/* Lends each element as `item`. The outer loop runs once, only to declare the index. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is declared */
#define document_each(item, array)                                                                 \
    for (size_t item##_index = 0, item##_once = 1; item##_once; item##_once = 0)                   \
        for (json_t * item; (item = json_array_get(array, item##_index)); item##_index++)
/* NOLINTEND(bugprone-macro-parentheses) */
