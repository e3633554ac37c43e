#include "vmm/shared/layers/generation.h"

#include <stdlib.h>
#include <string.h>

#include "vmm/base/cleanup.h"

enum {
    DIGITS = 9
};

char *generation_path(const char *directory, const char *kind, uint32_t generation)
{
    return text_format("%s/%s.%0*u", directory, kind, DIGITS, generation);
}

static bool parse_kind(const char *name, const char *kind, uint32_t *generation)
{
    if (!text_starts_with(name, kind) || name[strlen(kind)] != '.')
        return false;
    const char *digits = name + strlen(kind) + 1;
    if (strspn(digits, "0123456789") != DIGITS || digits[DIGITS] != '\0')
        return false;
    *generation = (uint32_t)strtoul(digits, NULL, 10);
    return true;
}

bool generation_parse(const char *name, const char *kind, uint32_t *generation)
{
    static const char *const kinds[] = {KIND_MEMORY, KIND_ROOT_DISK, KIND_BRANCH_DISK,
                                        KIND_MACHINE};
    for (size_t index = 0; index < ARRAY_LENGTH(kinds); index++) {
        if ((!kind || text_equal(kind, kinds[index])) && parse_kind(name, kinds[index], generation))
            return true;
    }
    return false;
}

bool generation_newest(const struct text_list *names, const char *kind, uint32_t *generation)
{
    bool found = false;
    *generation = 0;
    for (size_t index = 0; index < names->count; index++) {
        uint32_t candidate;
        if (generation_parse(names->items[index], kind, &candidate) && candidate >= *generation) {
            *generation = candidate;
            found = true;
        }
    }
    return found;
}

bool generation_is_layer(const char *name)
{
    uint32_t generation;
    return generation_parse(name, NULL, &generation) && !text_starts_with(name, KIND_MACHINE);
}
