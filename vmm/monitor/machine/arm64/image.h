/* Loading an uncompressed arm64 Image: see Linux's Documentation/arch/arm64/booting.rst. */
#pragma once

#include "vmm/monitor/machine/boot_files.h"

/* The file must be padded to its size in memory, as kernel-config/build.sh leaves it. */
kernel_loader image_load;
