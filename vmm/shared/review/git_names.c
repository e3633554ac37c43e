#include "vmm/shared/review/git_names.h"

#include <limits.h>
#include <string.h>

#define SYMBOLIC "ref: "

enum {
    NAME_DEPTH_LIMIT = 64
};

size_t git_name_length(const char *text)
{
    size_t length = strspn(text, "0123456789abcdef");
    return length == 40 || length == 64 ? length : 0;
}

bool git_is_name(const char *text)
{
    return *text && !text[git_name_length(text)];
}

bool git_ref_is_valid_name(const char *name)
{
    if (!text_starts_with(name, "refs/") || strlen(name) > GIT_REF_NAME_LIMIT)
        return false;
    for (int depth = 0; depth < NAME_DEPTH_LIMIT; depth++) {
        size_t length = 0;
        while ((unsigned char)name[length] > ' ' && name[length] != '/')
            length++;
        if (length == 0 || length > NAME_MAX || name[0] == '.' ||
            (length >= 5 && memcmp(name + length - 5, ".lock", 5) == 0))
            return false;
        if (name[length] != '/')
            return name[length] == '\0';
        name += length + 1;
    }
    return false;
}

const char *git_ref_target(const char *value)
{
    return value && text_starts_with(value, SYMBOLIC) ? value + strlen(SYMBOLIC) : NULL;
}

bool git_ref_is_valid_value(const char *value)
{
    const char *target = git_ref_target(value);
    return target ? git_ref_is_valid_name(target) : value && git_is_name(value);
}

struct item git_file_find(struct packs *packs, const struct item *directory, const char *path)
{
    struct item found;
    struct error unreadable;
    bool known = packs_find(packs, directory, path, &found, &unreadable) &&
                 (S_ISDIR(found.mode) || !(found.flags & (ITEM_THROUGH | ITEM_UNFETCHED)));
    return known ? found : (struct item){0};
}

void git_put_line(struct wire_writer *lines, const char *prefix, const char *text)
{
    wire_put_raw(lines, prefix, strlen(prefix));
    wire_put_raw(lines, text, strlen(text));
    wire_put_u8(lines, '\n');
}

char *git_next_line(char **rest)
{
    return *rest && **rest ? strsep(rest, "\n") : NULL;
}
