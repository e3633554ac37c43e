/* Reading overlayfs's own bookkeeping. Only for this folder. */
#pragma once

#include "vmm/base/text.h"

/* Follows no symbolic link. Sets errno on failure, as does overlay_list. */
int overlay_open_directory(int parent, const char *name);

/* Adds the names in a directory, and sorts them. */
bool overlay_list(int directory, struct text_list *names);

/* Of a directory in the upper layer: it hides the lower one of its name, or shows another. */
bool overlay_is_opaque(int upper);
bool overlay_is_renamed(int upper);
/* It counts as renamed, but what shows through it is the lower directory of its own `path`. */
bool overlay_is_anchored(int upper, const char *path);

/* The merged view without whatever is mounted inside it, where the kernel allows. */
int overlay_open_view(int merged);
