#include "vmm/host/store/image_name.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/text.h"

#define DIGITS "0123456789"
#define LOWER DIGITS "abcdefghijklmnopqrstuvwxyz"
#define LETTERS LOWER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define OFFICIAL "library/"

enum {
    /* A name is kept as the name of a file, which must leave room for a suffix. */
    NAME_LIMIT = 230,
    TAG_LIMIT = 128,
};

static bool consists_of(const char *text, const char *characters)
{
    return text[0] != '\0' && text[strspn(text, characters)] == '\0';
}

bool image_is_digest(const char *text)
{
    const size_t prefix = strlen("sha256:");
    size_t digits = text_starts_with(text, "sha256:")   ? 64
                    : text_starts_with(text, "sha512:") ? 128
                                                        : 0;
    return digits && strlen(text) == prefix + digits && consists_of(text + prefix, DIGITS "abcdef");
}

static bool is_tag(const char *text)
{
    return consists_of(text, LETTERS "._-") && !strchr(".-", text[0]) && strlen(text) <= TAG_LIMIT;
}

static bool is_registry(const char *text)
{
    const char *rest = text + strspn(text, LETTERS ".-");
    if (text[0] == '[') {
        rest = text + 1 + strspn(text + 1, DIGITS "abcdef:");
        if (*rest++ != ']')
            return false;
    } else if (!isalnum((unsigned char)text[0])) {
        return false;
    }
    return *rest == '\0' || (*rest == ':' && consists_of(rest + 1, DIGITS));
}

/* Runs of letters and digits, joined by a slash, a dot, one or two underscores, or dashes. */
static bool is_repository(const char *text)
{
    for (;;) {
        size_t run = strspn(text, LOWER);
        text += run;
        if (run == 0 || *text == '\0')
            return run > 0;
        if (*text == '-')
            text += strspn(text, "-");
        else if (text_starts_with(text, "__"))
            text += 2;
        else if (strchr("/._", *text))
            text++;
    }
}

/* Cuts the registry off `*path`. A first part is one only if it looks like a host. */
static const char *take_registry(char **path)
{
    size_t length = strcspn(*path, "/");
    if ((*path)[length] != '/' ||
        (strcspn(*path, ".:") > length && !text_starts_with(*path, "localhost/")))
        return IMAGE_DEFAULT_REGISTRY;
    const char *registry = strsep(path, "/");
    return text_equal(registry, "index." IMAGE_DEFAULT_REGISTRY) ? IMAGE_DEFAULT_REGISTRY
                                                                 : registry;
}

static char *spell(const struct image_name *name)
{
    const char *path = name->repository;
    char separator = name->pinned ? '@' : ':';
    bool ambiguous = strchr(path, '/') && (strcspn(path, ".") < strcspn(path, "/") ||
                                           text_starts_with(path, "localhost/"));
    if (!text_equal(name->registry, IMAGE_DEFAULT_REGISTRY) || ambiguous)
        return text_format("%s/%s%c%s", name->registry, path, separator, name->version);
    if (text_starts_with(path, OFFICIAL) && !strchr(path + strlen(OFFICIAL), '/'))
        path += strlen(OFFICIAL);
    return text_format("%s%c%s", path, separator, name->version);
}

bool image_name_parse(const char *text, struct image_name *name, struct error *error)
{
    scoped_free char *copy = text_copy(text);
    char *digest = copy;
    char *tag = strsep(&digest, "@");
    const char *registry = take_registry(&tag);
    name->registry_named = tag != copy;
    const char *path = strsep(&tag, ":");
    if (!is_registry(registry) || !is_repository(path) || (tag && !is_tag(tag)) ||
        (digest && !image_is_digest(digest))) {
        scoped_free char *printable = text_printable(text, strlen(text), false);
        return failure(error,
                       "'%.200s' is not an image's name; write it in lower case, like python:3.12 "
                       "or ghcr.io/owner/name@sha256:DIGEST",
                       printable);
    }
    bool official = text_equal(registry, IMAGE_DEFAULT_REGISTRY) && !strchr(path, '/');
    name->registry = text_copy(registry);
    name->repository = text_format("%s%s", official ? OFFICIAL : "", path);
    name->version = text_copy(digest ?: tag ?: "latest");
    name->pinned = digest != NULL;
    name->text = spell(name);
    return strlen(name->text) <= NAME_LIMIT ||
           failure(error, "the image's name is too long; use at most %d characters", NAME_LIMIT);
}

void image_name_clear(struct image_name *name)
{
    free(name->registry);
    free(name->repository);
    free(name->version);
    free(name->text);
    *name = (struct image_name){0};
}

bool image_name_check(const char *text, struct error *error)
{
    scoped_image_name struct image_name name = {0};
    return image_name_parse(text, &name, error);
}
