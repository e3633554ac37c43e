#include "vmm/shared/packs/git_config.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"
#include "vmm/base/wire.h"

enum {
    FILE_LIMIT = 8 << 20,
    WORD_LIMIT = 64, /* longer names are cut short; none that matters is near it */
};

bool git_config_load_bytes(int directory, const char *path, size_t limit, struct wire_writer *bytes)
{
    struct stat status;
    errno = 0;
    if (fstatat(directory, path, &status, 0) < 0 || !S_ISREG(status.st_mode))
        return false;
    /* It may have been replaced since, even by a FIFO. */
    scoped_fd int fd = openat(directory, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return false;
    if ((uint64_t)status.st_size > limit) {
        errno = EFBIG;
        return false;
    }
    uint8_t *data = wire_extend(bytes, status.st_size + 1);
    data[--bytes->size] = '\0';
    struct error error;
    return io_read_at(fd, data, bytes->size, 0, &error);
}

char *git_config_load(const char *path)
{
    scoped_writer struct wire_writer text = {0};
    if (!git_config_load_bytes(AT_FDCWD, path, FILE_LIMIT, &text))
        return NULL;
    /* Git reads on past a NUL, so one must not hide the rest of the file from us. */
    for (size_t index = 0; index < text.size; index++)
        text.data[index] = text.data[index] ?: ' ';
    return (char *)take_pointer(&text.data);
}

static const char *read_word(const char *at, char word[WORD_LIMIT])
{
    size_t length = 0;
    for (; isalnum((unsigned char)*at) || *at == '-'; at++) {
        if (length < WORD_LIMIT - 1)
            word[length++] = (char)tolower((unsigned char)*at);
    }
    word[length] = '\0';
    return at;
}

/* From after the section's name to after the closing bracket. */
static const char *skip_subsection(const char *at)
{
    bool quoted = false;
    for (; *at && *at != '\n' && (quoted || *at != ']'); at++) {
        if (*at == '"')
            quoted = !quoted;
        else if (*at == '\\' && at[1])
            at++;
    }
    return at + (*at == ']');
}

static char unescape(char letter)
{
    static const char letters[] = "ntb";
    const char *found = strchr(letters, letter);
    return found ? "\n\t\b"[found - letters] : letter;
}

static const char *read_value(const char *at, struct wire_writer *value)
{
    bool quoted = false;
    size_t kept = 0; /* without the blanks at the end */
    for (; *at && *at != '\n' && (quoted || !strchr("#;", *at)); at++) {
        if (!quoted && strchr(" \t\r", *at)) {
            if (value->size > 0)
                wire_put_u8(value, ' ');
            continue;
        }
        if (*at == '\\' && (at[1] == '\n' || text_starts_with(at + 1, "\r\n")))
            at = strchr(at, '\n');
        else if (*at == '\\' && at[1])
            wire_put_u8(value, unescape(*++at));
        else if (*at == '"')
            quoted = !quoted;
        else
            wire_put_u8(value, *at);
        kept = value->size;
    }
    value->size = kept;
    return at;
}

struct parser {
    const char *at;
    char section[WORD_LIMIT];
    bool qualified;

    /* The last setting, which ends at `at`. */
    const char *start;
    char *key;
    struct wire_writer value;
};

static void parser_clear(struct parser *parser)
{
    free(parser->key);
    wire_writer_clear(&parser->value);
}

static bool next_setting(struct parser *parser)
{
    const char *at = parser->at;
    while (*at && !isalpha((unsigned char)*at)) {
        if (*at == '#' || *at == ';') {
            at = strchrnul(at, '\n');
        } else if (*at == '[') {
            at = read_word(at + 1, parser->section);
            parser->qualified = *at != ']';
            at = skip_subsection(at);
        } else {
            at++;
        }
    }
    if (!*at)
        return false;

    char name[WORD_LIMIT];
    parser->start = at;
    parser->value.size = 0;
    at = read_word(at, name);
    at += strspn(at, " \t");
    parser->at = *at == '=' ? read_value(at + 1, &parser->value) : at;
    wire_put_u8(&parser->value, '\0');
    free(parser->key);
    parser->key = text_format("%s.%s", parser->section, name);
    return true;
}

void git_config_visit(const char *text, git_config_visitor *visit, void *context)
{
    scoped(parser_clear) struct parser parser = {.at = text};
    while (next_setting(&parser))
        visit(context, parser.key, parser.qualified, (const char *)parser.value.data);
}

bool git_config_filter(char *text, git_config_judge *keeps, void *context)
{
    scoped(parser_clear) struct parser parser = {.at = text};
    char *end = text;        /* of the result so far */
    const char *rest = text; /* what is not yet in it */
    while (next_setting(&parser)) {
        if (keeps(context, parser.key, parser.qualified, (const char *)parser.value.data))
            continue;
        const char *start = parser.start;
        while (start > rest && strchr(" \t", start[-1]))
            start--;
        bool has_own_line = start == rest || start[-1] == '\n';
        memmove(end, rest, start - rest);
        end += start - rest;
        rest = parser.at + (has_own_line && *parser.at == '\n');
    }
    memmove(end, rest, strlen(rest) + 1);
    return rest != text;
}

char *git_config_quote(const char *value)
{
    struct wire_writer quoted = {0};
    wire_put_u8(&quoted, '"');
    for (; *value; value++) {
        if (strchr("\"\\\n", *value))
            wire_put_u8(&quoted, '\\');
        wire_put_u8(&quoted, *value == '\n' ? 'n' : *value);
    }
    wire_put_raw(&quoted, "\"", 2);
    return (char *)quoted.data;
}
