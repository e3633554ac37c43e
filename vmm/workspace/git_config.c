#include "vmm/workspace/git_config.h"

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

char *git_config_load(const char *path)
{
    struct stat status;
    errno = 0;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return NULL;
    if (status.st_size > FILE_LIMIT) {
        errno = EFBIG;
        return NULL;
    }
    /* It may have become a FIFO since. */
    scoped_fd int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    scoped_free char *text = allocate(status.st_size + 1, 1);
    struct error error;
    if (fd < 0 || !io_read_at(fd, text, status.st_size, 0, &error))
        return NULL;
    /* Git reads on past a NUL, so one must not hide the rest of the file from us. */
    for (off_t index = 0; index < status.st_size; index++)
        text[index] = text[index] ?: ' ';
    return take_pointer(&text);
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

void git_config_parse(const char *text, git_config_visitor *visit, void *context)
{
    char section[WORD_LIMIT] = "";
    bool qualified = false;
    for (const char *at = text; *at;) {
        if (*at == '#' || *at == ';') {
            at = strchrnul(at, '\n');
        } else if (*at == '[') {
            at = read_word(at + 1, section);
            qualified = *at != ']';
            at = skip_subsection(at);
        } else if (isalpha((unsigned char)*at)) {
            char name[WORD_LIMIT];
            scoped_writer struct wire_writer value = {0};
            at = read_word(at, name);
            at += strspn(at, " \t");
            if (*at == '=')
                at = read_value(at + 1, &value);
            wire_put_u8(&value, '\0');
            scoped_free char *key = text_format("%s.%s", section, name);
            visit(context, key, qualified, (const char *)value.data);
        } else {
            at++;
        }
    }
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
