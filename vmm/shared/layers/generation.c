#include "vmm/shared/layers/generation.h"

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
    for (; *kind; kind++, name++) {
        if (*name != *kind)
            return false;
    }
    if (*name++ != '.')
        return false;
    uint32_t number = 0;
    for (int index = 0; index < DIGITS; index++) {
        if (name[index] < '0' || name[index] > '9')
            return false;
        number = number * 10 + (name[index] - '0');
    }
    if (name[DIGITS] != '\0')
        return false;
    *generation = number;
    return true;
}

bool generation_parse(const char *name, const char *kind, uint32_t *generation)
{
    static const char *const kinds[] = {KIND_MEMORY, KIND_ROOT_DISK, KIND_BRANCH_DISK,
                                        KIND_MACHINE};
    if (kind)
        return parse_kind(name, kind, generation);
    for (size_t index = 0; index < ARRAY_LENGTH(kinds); index++) {
        if (parse_kind(name, kinds[index], generation))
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
