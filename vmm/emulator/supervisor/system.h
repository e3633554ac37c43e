/* What an emulated host boots. */
#pragma once

#include "vmm/base/error.h"
#include "vmm/emulator/model.h"

/* Its paths last as long as the process. */
struct system {
    const struct model *model;
    char *kernel, *initramfs;
    char *file_server; /* which runs on this machine */
    char *programs;    /* an image to mount on /usr, where this machine's would not run; or NULL */
};

/* The system in `resources`, or that of the cross build which CORDON_EMULATOR_SYSTEM names. */
bool system_find(struct system *system, const char *resources, struct error *error);
