#include "vmm/base/json_text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "vmm/base/cleanup.h"

enum {
    DEPTH_LIMIT = 16,
    INDENT = 2
};

/* How many characters at the start of `text` stand for themselves in a string. */
static size_t count_plain(const char *text)
{
    const unsigned char *end = (const unsigned char *)text;
    while (*end >= ' ' && *end <= '~' && *end != '"' && *end != '\\')
        end++;
    return (const char *)end - text;
}

static void skip_space(const char **at)
{
    while (**at == ' ' || **at == '\n')
        ++*at;
}

static bool take_mark(const char **at, char mark)
{
    skip_space(at);
    bool is_there = **at == mark;
    *at += is_there;
    return is_there;
}

static bool take_word(const char **at, const char *word)
{
    bool is_there = text_starts_with(*at, word);
    *at += is_there ? strlen(word) : 0;
    return is_there;
}

/* Returns where its characters start, or NULL. */
static const char *take_string(const char **at, size_t *length)
{
    if (!take_mark(at, '"'))
        return NULL;
    const char *start = *at;
    *length = count_plain(start);
    if (start[*length] != '"')
        return NULL;
    *at += *length + 1;
    return start;
}

/* A fraction, an exponent or a digit after a leading zero is left for the caller to trip on. */
static json_t *take_integer(const char **at)
{
    if (take_mark(at, '0'))
        return json_integer(0);
    char *end;
    errno = 0;
    json_int_t number = strtoll(*at, &end, 10);
    *at = end;
    return errno ? NULL : json_integer(number);
}

static json_t *take_value(const char **at, int depth);

static bool take_member(const char **at, json_t *container, int depth)
{
    if (json_is_array(container))
        return json_array_append_new(container, take_value(at, depth)) == 0;
    size_t length;
    const char *key = take_string(at, &length);
    return key && take_mark(at, ':') &&
           json_object_setn_new_nocheck(container, key, length, take_value(at, depth)) == 0;
}

/* Takes over `container`. */
static json_t *take_members(const char **at, json_t *container, char closing, int depth)
{
    bool is_whole = take_mark(at, closing);
    while (!is_whole && depth < DEPTH_LIMIT && take_member(at, container, depth + 1)) {
        is_whole = take_mark(at, closing);
        if (!is_whole && !take_mark(at, ','))
            break;
    }
    if (is_whole)
        return container;
    json_decref(container);
    return NULL;
}

/* NULL for anything unusual, be it valid or not. */
static json_t *take_value(const char **at, int depth)
{
    skip_space(at);
    if (**at == '"') {
        size_t length;
        const char *string = take_string(at, &length);
        return string ? json_stringn_nocheck(string, length) : NULL;
    }
    if (take_mark(at, '{'))
        return take_members(at, json_object(), '}', depth);
    if (take_mark(at, '['))
        return take_members(at, json_array(), ']', depth);
    if (**at >= '0' && **at <= '9')
        return take_integer(at);
    return take_word(at, "null")    ? json_null()
           : take_word(at, "false") ? json_false()
           : take_word(at, "true")  ? json_true()
                                    : NULL;
}

json_t *json_text_parse(const char *text, size_t size)
{
    const char *at = text;
    json_t *value = *at == '{' ? take_value(&at, 0) : NULL;
    skip_space(&at);
    if (value && at == text + size)
        return value;
    json_decref(value);
    return json_loadb(text, size, 0, NULL);
}

static void put_unusual(struct wire_writer *text, const json_t *value, enum json_layout layout)
{
    scoped_free char *encoded = json_dumps(
        value, JSON_ENCODE_ANY | (layout == JSON_LAYOUT_ASCII_LINE ? JSON_ENSURE_ASCII : 0));
    /* A string in a json_t is valid UTF-8, so only memory can have run out. */
    if (!encoded)
        abort();
    wire_put_raw(text, encoded, strlen(encoded));
}

static void put_string(struct wire_writer *text, const char *string, size_t length,
                       enum json_layout layout)
{
    if (count_plain(string) == length) {
        char *quoted = wire_extend(text, length + 2);
        quoted[0] = quoted[length + 1] = '"';
        memcpy(quoted + 1, string, length);
        return;
    }
    json_t *value = json_stringn_nocheck(string, length);
    put_unusual(text, value, layout);
    json_decref(value);
}

static void put_digits(struct wire_writer *text, json_int_t number)
{
    char digits[20];
    size_t first = sizeof digits;
    do
        digits[--first] = (char)('0' + number % 10);
    while ((number /= 10) > 0);
    wire_put_raw(text, digits + first, sizeof digits - first);
}

static void start_line(struct wire_writer *text, enum json_layout layout, size_t depth)
{
    if (layout != JSON_LAYOUT_INDENTED)
        return;
    char *line = wire_extend(text, 1 + depth * INDENT);
    line[0] = '\n';
    memset(line + 1, ' ', depth * INDENT);
}

static void put_value(struct wire_writer *text, json_t *value, enum json_layout layout,
                      size_t depth);

static void put_members(struct wire_writer *text, json_t *container, enum json_layout layout,
                        size_t depth)
{
    bool is_array = json_is_array(container);
    size_t count = is_array ? json_array_size(container) : json_object_size(container);
    void *member = json_object_iter(container);
    wire_put_u8(text, is_array ? '[' : '{');
    for (size_t index = 0; index < count; index++) {
        if (index > 0)
            wire_put_u8(text, ',');
        start_line(text, layout, depth + 1);
        if (is_array) {
            put_value(text, json_array_get(container, index), layout, depth + 1);
            continue;
        }
        put_string(text, json_object_iter_key(member), json_object_iter_key_len(member), layout);
        wire_put_raw(text, ": ", layout == JSON_LAYOUT_INDENTED ? 2 : 1);
        put_value(text, json_object_iter_value(member), layout, depth + 1);
        member = json_object_iter_next(container, member);
    }
    if (count > 0)
        start_line(text, layout, depth);
    wire_put_u8(text, is_array ? ']' : '}');
}

static void put_value(struct wire_writer *text, json_t *value, enum json_layout layout,
                      size_t depth)
{
    const char *word = !value || json_is_null(value) ? "null"
                       : json_is_false(value)        ? "false"
                       : json_is_true(value)         ? "true"
                                                     : NULL;
    if (word)
        wire_put_raw(text, word, strlen(word));
    else if (json_is_string(value))
        put_string(text, json_string_value(value), json_string_length(value), layout);
    else if (json_is_integer(value) && json_integer_value(value) >= 0)
        put_digits(text, json_integer_value(value));
    else if (json_is_array(value) || json_is_object(value))
        put_members(text, value, layout, depth);
    else
        put_unusual(text, value, layout);
}

char *json_text_format(json_t *value, enum json_layout layout)
{
    struct wire_writer text = {0};
    put_value(&text, value, layout, 0);
    wire_put_raw(&text, "\n", sizeof "\n");
    return (char *)text.data;
}
