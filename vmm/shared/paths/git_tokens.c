#include "vmm/shared/paths/git_tokens.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* With the lines that continue it. What is cut out makes `end` retreat. */
struct line {
    char *start, *end;
};

static char *skip(char *at, const char *end, const char *characters)
{
    while (at < end && *at && strchr(characters, *at))
        at++;
    return at;
}

static char *skip_to(char *at, const char *end, const char *characters)
{
    while (at < end && (!*at || !strchr(characters, *at)))
        at++;
    return at;
}

static bool holds_any(const char *start, const char *end, const char *const *words)
{
    for (; *words; words++) {
        for (const char *at = start; at + strlen(*words) <= end; at++) {
            if (strncasecmp(at, *words, strlen(*words)) == 0)
                return true;
        }
    }
    return false;
}

#define HOLDS(start, end, ...) holds_any(start, end, (const char *const[]){__VA_ARGS__, NULL})

static bool gives_token(char *name, const char *end)
{
    char *after = name;
    while (after < end && (isalnum((unsigned char)*after) || *after == '-'))
        after++;
    char *value = skip(after, end, " \t");
    if (value == end || *value != '=')
        return false;
    value = skip(value + 1, end, " \t\r\"");
    if (value == end)
        return false;
    if (HOLDS(name, after, "helper"))
        return HOLDS(value, end, "password=", "token=", "--password", "--token");
    return HOLDS(name, after, "extraheader", "token", "secret", "password", "smtppass", "apikey",
                 "api-key") ||
           (after - name == sizeof "pass" - 1 && HOLDS(name, after, "pass"));
}

/* One that is commented out is as good a token as any. */
static void cut_setting(struct line *line)
{
    char *name = skip(line->start, line->end, BYTE_ORDER_MARK " \t#;");
    if (name < line->end && *name == '[') {
        for (bool quoted = false; name < line->end && (quoted || *name != ']'); name++)
            quoted ^= *name == '"';
        name = skip(name, line->end, "] \t");
    }
    if (gives_token(name, line->end))
        line->end = name;
}

/* Returns the end of the part of a URL that is to go, which starts at `at` if there is one. */
static char *find_secret(const struct line *line, char *at)
{
    static const char query[] = "token=";
    size_t before = at - line->start;
    if (before >= strlen(query) && memcmp(at - strlen(query), query, strlen(query)) == 0 &&
        HOLDS(before > 32 ? at - 32 : line->start, at, "?", "&"))
        return skip_to(at, line->end, "&\" \t\r\n");
    if (before < strlen("ssh://") || memcmp(at - strlen("://"), "://", strlen("://")) != 0)
        return at;
    char *sign = memrchr(at, '@', skip_to(at, line->end, "/\" \t\r") - at);
    bool is_ssh = memcmp(at - strlen("ssh://"), "ssh", strlen("ssh")) == 0;
    return sign && (!is_ssh || memchr(at, ':', sign - at)) ? sign + 1 : at;
}

static void cut_from_urls(struct line *line)
{
    /* Each byte is judged by those before it as they were, so they move only afterwards. */
    const struct line whole = *line;
    char *kept = line->start, *to = line->start;
    for (char *at = line->start + 1; at < whole.end; at++) {
        const struct line rest = {kept, whole.end};
        char *end = at[-1] == '/' || at[-1] == '=' ? find_secret(&rest, at) : at;
        if (end == at)
            continue;
        to = (char *)memmove(to, kept, at - kept) + (at - kept);
        kept = at = end;
    }
    line->end = (char *)memmove(to, kept, whole.end - kept) + (whole.end - kept);
}

static char *find_line_end(char *at, char *end, bool continues)
{
    for (char *start = at; (at = memchr(at, '\n', end - at)); at++) {
        char *last = at - (at > start && at[-1] == '\r');
        if (!continues || last == start || last[-1] != '\\')
            return last;
    }
    return end;
}

bool git_tokens_mask(char *text, size_t size, bool has_settings)
{
    bool any = false;
    for (char *start = text, *end; start < text + size; start = end + 1) {
        end = find_line_end(start, text + size, has_settings);
        struct line line = {start, end};
        if (has_settings)
            cut_setting(&line);
        if (memmem(start, line.end - start, "://", strlen("://")))
            cut_from_urls(&line);
        memset(line.end, ' ', end - line.end);
        any |= line.end != end;
    }
    return any;
}
