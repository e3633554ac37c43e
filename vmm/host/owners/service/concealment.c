#include "vmm/host/interface/tenants.h"

#include <string.h>

#include "vmm/base/document.h"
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

/* Whether a member of a report holds the guest's paths, or patterns, and none of the host's. */
static bool is_of_guest(json_t *object, const char *name)
{
    const char *topic = document_get_string(object, "topic");
    if (text_equal(name, "value"))
        return text_equal(topic, "environment") ||
               (text_equal(topic, "filesystem") && !json_object_get(object, "host"));
    return text_equal(name, "guest") || text_equal(name, "share") || text_equal(name, "paths");
}

void concealment_apply_to_report(const struct concealment *concealment, json_t *value)
{
    if (json_is_string(value)) {
        scoped_free char *text = concealment_apply(concealment, json_string_value(value));
        json_string_set(value, text);
    }
    for (size_t index = 0; index < json_array_size(value); index++)
        concealment_apply_to_report(concealment, json_array_get(value, index));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
        if (!is_of_guest(value, json_object_iter_key(at)))
            concealment_apply_to_report(concealment, json_object_iter_value(at));
    }
}
