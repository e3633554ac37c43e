/*
 * Warming a template. What it caches before it is saved, all its clones share, and none of them
 * has to read from a disk while its first command waits.
 */
#pragma once

#include "vmm/base/error.h"

/*
 * `hidden` is the initramfs, and `share` is for branch_prepare. Runs nothing from the image, and
 * passes over whatever it lacks.
 */
bool warm_template(int hidden, const char *share, struct error *error);
