/*
 * The members of a request's body, checked. One that is missing or null leaves the result as it
 * was, and one of the wrong type fails with the code EINVAL. `object` may be NULL.
 */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "vmm/base/text.h"

/* The results of these two are borrowed. */
bool field_text(json_t *object, const char *name, const char **text, struct error *error);
bool field_object(json_t *object, const char *name, json_t **value, struct error *error);

bool field_flag(json_t *object, const char *name, bool *flag, struct error *error);
bool field_integer(json_t *object, const char *name, int64_t least, int64_t most, int64_t *value,
                   struct error *error);
/* A whole number of seconds. */
bool field_duration(json_t *object, const char *name, int64_t most_milliseconds,
                    int64_t *milliseconds, struct error *error);
bool field_text_list(json_t *object, const char *name, struct text_list *list, struct error *error);

/* An object of strings, within the two limits below. Borrowed. */
bool field_pairs(json_t *object, const char *name, json_t **pairs, struct error *error);

enum {
    FIELD_PAIRS_LIMIT = 128 << 10, /* bytes in all */
    FIELD_PAIR_COUNT_LIMIT = 1024,
};

/* Fails with ENOSYS if any of `names`, which end with NULL, is there and is not empty. */
bool field_refuse_unimplemented(json_t *object, const char *const *names, struct error *error);

/* The same if the switch `name` is false, which asks for a saved disk without its memory. */
bool field_refuse_dropping_memory(json_t *object, const char *name, struct error *error);
