/* What emulation needs from this machine. Paths are allocated, and NULL on failure. */
#pragma once

#include "vmm/base/error.h"
#include "vmm/base/text.h"
#include "vmm/emulator/model.h"

char *requirements_find_qemu(const struct model *model, struct error *error);

/* A file that the build leaves in the emulator's folder of `resources`. */
char *requirements_find_resource(const char *resources, const char *name, struct error *error);
#define EMULATOR_SUPERVISOR "cordon-emulator"
#define EMULATOR_FILE_SERVER "cordon-rootfs"
#define EMULATOR_KERNEL "vmlinuz"
#define EMULATOR_INITRAMFS "initramfs.cpio"

/* Looks on PATH, and then in the colon-separated `folders`. */
char *requirements_find_program(const char *name, const char *folders);
