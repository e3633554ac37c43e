/* The image's ENV, USER and WORKDIR. They are kept in a file, as any process of ours may ask. */
#pragma once

#include "vmm/shared/protocol/image_defaults.h"

/* Once, when all is mounted. Creates the working directory if the image lacks it. */
bool image_adopt(const struct image_defaults *defaults, struct error *error);

/* Zeroed if the image says nothing. The caller clears the result. */
struct image_defaults image_recall(void);
