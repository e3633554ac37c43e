#include "vmm/front/service/core/concealment.h"

#include <string.h>

#include "vmm/base/wire.h"

/* What can come before a path in a message, and what after. */
#define OPENERS " '\"`(=:"
#define CLOSERS " '\"`):;,"

void concealment_add(struct concealment *concealment, const char *directory, const char *stand_in)
{
    text_list_add(&concealment->names, directory);
    text_list_add(&concealment->names, stand_in);
}

void concealment_clear(struct concealment *concealment)
{
    text_list_clear(&concealment->names);
}

static bool starts_with_directory(const char *text, const char *directory)
{
    return text_starts_with(text, directory) && strchr("/" CLOSERS, text[strlen(directory)]);
}

/* Returns what stands in for the first `*length` bytes of `path`, or NULL if they stay. */
static const char *find_stand_in(const struct concealment *concealment, const char *path,
                                 char opener, size_t *length)
{
    const struct text_list *names = &concealment->names;
    for (size_t index = 0; index < names->count; index += 2) {
        *length = strlen(names->items[index]);
        if (starts_with_directory(path, names->items[index]))
            return names->items[index + 1];
    }
    /* Git quotes its paths, and they may hold spaces. */
    const char *quote = strchr("'\"", opener) ? strchr(path, opener) : NULL;
    *length = quote ? (size_t)(quote - path) : strcspn(path, CLOSERS);
    return concealment->all && !starts_with_directory(path, "/workspace") ? "<host path>" : NULL;
}

char *concealment_apply(const struct concealment *concealment, const char *message)
{
    struct wire_writer result = {0};
    for (const char *at = message; *at;) {
        size_t length = 0;
        const char *opener = at == message ? " " : at - 1;
        bool starts_path = *at == '/' && strchr(OPENERS, *opener);
        const char *stand_in =
            starts_path ? find_stand_in(concealment, at, *opener, &length) : NULL;
        wire_put_raw(&result, stand_in ?: at, stand_in ? strlen(stand_in) : 1);
        at += stand_in ? length : 1;
    }
    wire_put_u8(&result, 0);
    return (char *)result.data;
}
