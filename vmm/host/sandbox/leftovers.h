/* The scratch files that a killed process leaves inside a sandbox. */
#pragma once

#include "vmm/base/text.h"
#include "vmm/host/store/store.h"

/* Adds the paths of the files in it, and in a sandbox's folders, that were to replace others. */
void leftovers_list_unfinished(const struct entry *entry, struct text_list *paths);

/* Deletes those of one sandbox, unless it is in use, and returns how many there were. */
size_t leftovers_collect(struct runtime *runtime, const char *name);
