/*
 * The names of saved files: KIND.GENERATION, such as disk.000000004. Each save of a machine
 * ends one generation. The files of a kind in one directory, in order, are its chain, so there
 * is no list to keep in step with them; sandboxes and snapshots share them by hard links.
 */
#pragma once

#include <stdint.h>

#include "vmm/base/text.h"

#define KIND_MEMORY "memory"
#define KIND_ROOT_DISK "disk"
#define KIND_BRANCH_DISK "branch"
#define KIND_MACHINE "machine" /* vCPUs and devices; not a layer */

/* Allocated. */
char *generation_path(const char *directory, const char *kind, uint32_t generation);

/* True if `name` is that of a file of `kind`, or of any kind if that is NULL. */
bool generation_parse(const char *name, const char *kind, uint32_t *generation);

/* The newest generation of `kind` (NULL: any) among `names`. False if there is none. */
bool generation_newest(const struct text_list *names, const char *kind, uint32_t *generation);

bool generation_is_layer(const char *name);
