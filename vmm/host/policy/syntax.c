#include "vmm/host/policy/syntax.h"

#include <stdlib.h>
#include <string.h>

#include "vmm/base/cleanup.h"

enum {
    DEPTH_LIMIT = 8,
    ALIAS_LIMIT = 64 /* and as many anchors */
};

#define TYPOGRAPHY                                                                                 \
    "there is a curly quote, or a non-breaking or invisible space; type it again, or put the "     \
    "value in plain quotes"

static void open_parser(yaml_parser_t *parser, const struct wire_writer *bytes)
{
    if (!yaml_parser_initialize(parser))
        abort();
    yaml_parser_set_input_string(parser, bytes->size ? bytes->data : (const uint8_t *)"",
                                 bytes->size);
    /* libyaml knows UTF-16 only by its byte order mark. A policy starts with an ASCII character. */
    if (bytes->size >= 2 && (bytes->data[0] == 0) != (bytes->data[1] == 0))
        yaml_parser_set_encoding(parser,
                                 bytes->data[0] ? YAML_UTF16LE_ENCODING : YAML_UTF16BE_ENCODING);
}

/* What a web page or a word processor leaves behind. Returns the first in the bytes, or NULL. */
static const uint8_t *find_typography(const uint8_t *bytes, size_t size)
{
    static const char *const marks[] = {"\u00a0", "\u200b", "\u2018", "\u2019", "\u201c", "\u201d"};
    for (size_t offset = 0; offset < size; offset++) {
        for (size_t index = 0; bytes[offset] >= 0x80 && index < ARRAY_LENGTH(marks); index++) {
            size_t length = strlen(marks[index]);
            if (length <= size - offset && memcmp(bytes + offset, marks[index], length) == 0)
                return bytes + offset;
        }
    }
    return NULL;
}

static size_t line_at(const struct wire_writer *bytes, size_t end)
{
    size_t line = 1;
    for (size_t offset = 0; offset < end && offset < bytes->size; offset++)
        line += bytes->data[offset] == '\n';
    return line;
}

static bool explain(const char *path, const struct wire_writer *bytes, const yaml_parser_t *parser,
                    struct error *error)
{
    const char *problem = parser->problem ?: "out of memory";
    if (parser->error == YAML_READER_ERROR)
        return failure(error, "%s:%zu: %s; save the file as UTF-8 text", path,
                       line_at(bytes, parser->problem_offset), problem);
    /* A space that is none often breaks the line after its own. */
    const uint8_t *mark = find_typography(bytes->data, bytes->size);
    size_t line = mark ? line_at(bytes, mark - bytes->data) : 0;
    if (mark && (line == parser->problem_mark.line || line == parser->problem_mark.line + 1))
        return failure(error, "%s:%zu: " TYPOGRAPHY, path, line);
    if (strstr(problem, "cannot start any token"))
        return failure(error,
                       "%s:%zu: a tab, ` or @ cannot start anything in YAML; indent with spaces, "
                       "remove any ``` lines, or put the value in quotes",
                       path, parser->problem_mark.line + 1);
    bool alias = strstr(problem, "alias") || (parser->context && strstr(parser->context, "alias"));
    const char *remedy = alias ? "put a value that starts with * in quotes"
                               : "check the quotes, and indent with spaces";
    return failure(error, "%s:%zu: this is not YAML: %s; %s", path, parser->problem_mark.line + 1,
                   problem, remedy);
}

struct tally {
    unsigned depth, aliases, anchors, documents;
};

static const char *check_node(struct tally *tally, const yaml_char_t *anchor,
                              const yaml_char_t *tag)
{
    if (tally->documents > 1)
        return "a second document starts here; join the two";
    if (anchor && ++tally->anchors > ALIAS_LIMIT)
        return "there are too many anchors; write the values out";
    if (tag && !text_starts_with((const char *)tag, "tag:yaml.org,2002:"))
        return "this file has no tags; put a value that starts with ! in quotes";
    return tally->depth > DEPTH_LIMIT
               ? "this is nested too deeply; check the indentation and the brackets"
               : NULL;
}

/* Returns what is wrong, or NULL. */
static const char *check_event(struct tally *tally, const yaml_event_t *event)
{
    switch (event->type) {
    case YAML_DOCUMENT_START_EVENT:
        tally->documents++;
        return NULL;
    case YAML_ALIAS_EVENT:
        return ++tally->aliases > ALIAS_LIMIT ? "there are too many aliases; write the values out"
                                              : NULL;
    case YAML_SCALAR_EVENT:
        /* A final `---` starts a document that holds nothing. */
        if (tally->depth == 0 && event->data.scalar.length == 0)
            return NULL;
        if (memchr(event->data.scalar.value, '\0', event->data.scalar.length))
            return "a value holds a NUL character; remove it";
        /* As part of a pattern it would silently match nothing. */
        if (event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
            find_typography(event->data.scalar.value, event->data.scalar.length))
            return TYPOGRAPHY;
        return check_node(tally, event->data.scalar.anchor, event->data.scalar.tag);
    case YAML_SEQUENCE_START_EVENT:
        tally->depth++;
        return check_node(tally, event->data.sequence_start.anchor, event->data.sequence_start.tag);
    case YAML_MAPPING_START_EVENT:
        tally->depth++;
        return check_node(tally, event->data.mapping_start.anchor, event->data.mapping_start.tag);
    case YAML_SEQUENCE_END_EVENT:
    case YAML_MAPPING_END_EVENT:
        tally->depth--;
        return NULL;
    default:
        return NULL;
    }
}

/* A pass of its own, because libyaml's loader has no limits and is quadratic in depth. */
static bool check_bounds(const char *path, const struct wire_writer *bytes, struct error *error)
{
    scoped(yaml_parser_delete) yaml_parser_t parser;
    open_parser(&parser, bytes);
    for (struct tally tally = {0};;) {
        scoped(yaml_event_delete) yaml_event_t event = {0};
        if (!yaml_parser_parse(&parser, &event))
            return explain(path, bytes, &parser, error);
        const char *problem = check_event(&tally, &event);
        if (problem)
            return failure(error, "%s:%zu: %s", path, event.start_mark.line + 1, problem);
        if (event.type == YAML_STREAM_END_EVENT)
            return true;
    }
}

bool syntax_load(const char *path, const struct wire_writer *bytes, yaml_document_t *document,
                 struct error *error)
{
    if (!check_bounds(path, bytes, error))
        return false;
    scoped(yaml_parser_delete) yaml_parser_t parser;
    open_parser(&parser, bytes);
    return yaml_parser_load(&parser, document) || explain(path, bytes, &parser, error);
}

bool syntax_is_null(const yaml_node_t *node)
{
    if (node->type != YAML_SCALAR_NODE || node->data.scalar.style != YAML_PLAIN_SCALAR_STYLE)
        return false;
    const char *text = (const char *)node->data.scalar.value;
    return !*text || text_equal(text, "~") || strcasecmp(text, "null") == 0;
}
