/* The machine that QEMU is asked for, for each architecture. */
#pragma once

struct model {
    const char *platform;
    const char *qemu, *qemu_package;
    const char *machine, *processor, *processor_count;
    const char *kernel_options;
};

/* By a name from vmm/base/platform.h. NULL for any other. */
const struct model *model_find(const char *platform);
