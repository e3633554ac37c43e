#include "vmm/base/json_text.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "vmm/base/cleanup.h"

enum {
    DEPTH_LIMIT = 16,
    INDENT = 2
};

/* Side by side: characters with an escape of their own, and its letter. */
static const char escaped[] = "\n\"\\\t\r\b\f";
static const char letters[] = "n\"\\trbf";

#define IN_EACH_BYTE(byte) (UINT64_MAX / 0xff * (byte))

/* How many of the leading bytes stand for themselves in a string. */
static size_t count_plain(const char *text, size_t size, bool only_ascii)
{
    const uint64_t refused = only_ascii ? UINT64_MAX : 0;
    size_t count = 0;
    for (uint64_t word; size - count >= sizeof word; count += sizeof word) {
        memcpy(&word, text + count, sizeof word);
        /* An ASCII byte that is not plain borrows, and so gets its top bit set. None before it
         * does. */
        uint64_t borrows = (word - IN_EACH_BYTE(' ')) |
                           ((word ^ IN_EACH_BYTE('"')) - IN_EACH_BYTE(1)) |
                           ((word ^ IN_EACH_BYTE('\\')) - IN_EACH_BYTE(1));
        uint64_t marks = ((borrows & ~word) | (word & refused)) & IN_EACH_BYTE(0x80);
        if (marks)
            return count + __builtin_ctzll(marks) / CHAR_BIT;
    }
    for (; count < size; count++) {
        uint8_t byte = text[count];
        if (byte < ' ' || byte == '"' || byte == '\\' || (only_ascii && byte >= 0x80))
            break;
    }
    return count;
}

json_t *json_text_string(const void *bytes, size_t size)
{
    const char *text = size ? bytes : "";
    uint64_t all = 0;
    size_t count = 0;
    for (uint64_t word; size - count >= sizeof word; count += sizeof word) {
        memcpy(&word, text + count, sizeof word);
        all |= word;
    }
    while (count < size)
        all |= (uint8_t)text[count++];
    return all & IN_EACH_BYTE(0x80) ? json_stringn(text, size) : json_stringn_nocheck(text, size);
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

/* Returns where the characters start, or NULL. They end at a quote or a backslash. */
static const char *take_plain(const char **at, size_t *length, bool only_ascii)
{
    const char *start = *at;
    *length = strcspn(start, "\"\\");
    *at += *length;
    return **at && count_plain(start, *length, only_ascii) == *length ? start : NULL;
}

/* After the opening quote. */
static json_t *take_string(const char **at)
{
    scoped_writer struct wire_writer decoded = {0};
    size_t length;
    for (const char *plain; (plain = take_plain(at, &length, false)); ++*at) {
        bool ends = *(*at)++ == '"';
        if (ends && decoded.size == 0)
            return json_text_string(plain, length);
        wire_put_raw(&decoded, plain, length);
        if (ends)
            return json_text_string(decoded.data, decoded.size);
        const char *letter = **at ? strchr(letters, **at) : NULL;
        if (!letter)
            break;
        wire_put_u8(&decoded, escaped[letter - letters]);
    }
    return NULL;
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
    const char *key = take_mark(at, '"') ? take_plain(at, &length, true) : NULL;
    return key && take_mark(at, '"') && take_mark(at, ':') &&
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
    if (take_mark(at, '"'))
        return take_string(at);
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

json_t *json_text_parse(const char *text, size_t size, size_t flags, json_error_t *fault)
{
    const char *at = text;
    json_t *value = *at == '{' ? take_value(&at, 0) : NULL;
    skip_space(&at);
    if (value && at == text + size)
        return value;
    json_decref(value);
    return json_loadb(text, size, flags, fault);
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
    size_t start = text->size;
    wire_put_u8(text, '"');
    for (const char *at = string, *end = string + length; at < end; at++) {
        size_t plain = count_plain(at, end - at, layout == JSON_LAYOUT_ASCII_LINE);
        wire_put_raw(text, at, plain);
        at += plain;
        if (at == end)
            break;
        const char *known = *at ? strchr(escaped, *at) : NULL;
        if (!known) {
            json_t *value = json_stringn_nocheck(string, length);
            text->size = start;
            put_unusual(text, value, layout);
            json_decref(value);
            return;
        }
        memcpy(wire_extend(text, 2), (char[]){'\\', letters[known - escaped]}, 2);
    }
    wire_put_u8(text, '"');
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

void json_text_put(struct wire_writer *text, json_t *value, enum json_layout layout)
{
    put_value(text, value, layout, 0);
}

char *json_text_format(json_t *value, enum json_layout layout)
{
    struct wire_writer text = {0};
    put_value(&text, value, layout, 0);
    wire_put_raw(&text, "\n", sizeof "\n");
    return (char *)text.data;
}
