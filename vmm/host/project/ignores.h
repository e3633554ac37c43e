/* What the user's git ignores in a project, by asking that git. */
#pragma once

#include "vmm/base/cleanup.h"

#include <stdbool.h>

struct ignores;

/*
 * `directory` is canonical. Nothing is read or started until the first question, and what was read
 * is believed from then on. Threads may share it. Questions are cheapest in the order of a walk.
 */
struct ignores *ignores_open(const char *directory);
void ignores_destroy(struct ignores *ignores);
DEFINE_CLEANUP(ignores)

/*
 * Whether git would ignore `path`, which need not exist, and may be a guest's choice. A tracked
 * file is never ignored, nor a directory that holds one. A nested repository goes by its own rules,
 * and `.gitignore` also counts in a directory that is no repository. Where git is missing or cannot
 * say, nothing is ignored, so that no change is hidden by mistake. Nor is a path that no tree
 * (vmm/shared/packs/item.h) could hold.
 */
bool ignores_match(struct ignores *ignores, const char *path, bool is_directory);

/* Whether the directory is a work tree, or lies in one that does not ignore it. */
bool ignores_is_in_repository(struct ignores *ignores);
