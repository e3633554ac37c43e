/* Files in a shared directory that look like secrets. Only their names are read. */
#pragma once

#include "devices/fs/rules.h"

struct exposure_bounds {
    unsigned depth; /* of the directories below the root that are entered */
    size_t entries;
};

/* Cheap enough for every start. */
#define EXPOSURE_GLANCE ((struct exposure_bounds){.depth = 1, .entries = 256})
#define EXPOSURE_SEARCH ((struct exposure_bounds){.depth = 12, .entries = 100000})

/*
 * Adds the sorted, relative paths of those that `rules` do not deny. It goes a level at a time.
 * Returns false if the bounds cut the search short.
 */
bool exposure_find(const char *directory, const struct path_rules *rules,
                   struct exposure_bounds bounds, struct text_list *paths);
