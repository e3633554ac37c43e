/*
 * The snapshots that pools pull. They are on the shelf with the user's, but are only a cache, and
 * are deleted without asking. One is known by its name, which only its own record can give.
 */
#pragma once

#include "vmm/host/saves/snapshots.h"
#include "vmm/host/store/image_name.h"

/* Of the copy of `digest` that `reference` named. Allocated. */
char *pulled_copy_name(const struct image_name *reference, const char *digest);

bool pulled_copy_recognize(const struct snapshot *snapshot);

/* The name of the copy that was last current for `reference`, or NULL. Allocated. */
char *pulled_copy_newest(const struct runtime *runtime, const struct image_name *reference);

/* These two leave a copy that somebody has open. */

/* Notes that `reference` now names the copy `kept`, and deletes its others. */
void pulled_copy_make_current(const struct runtime *runtime, const struct image_name *reference,
                              const char *kept);

/* Deletes the copies for all but `references`, which may be spelled in any way. */
void pulled_copies_remove_unwanted(const struct runtime *runtime,
                                   const struct text_list *references);
