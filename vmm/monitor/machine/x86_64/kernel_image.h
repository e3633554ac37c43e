/* Loading an uncompressed vmlinux. */
#pragma once

#include "vmm/monitor/machine/boot_files.h"

/* Everything loaded lies in the first GiB, above the first MiB. */
kernel_loader kernel_image_load;
