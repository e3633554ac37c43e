/* What emulation needs from this machine. Paths are allocated, and NULL on failure. */
#pragma once

#include "vmm/base/error.h"

char *requirements_find_qemu(struct error *error);
char *requirements_find_virtiofsd(struct error *error);

/* A file that the build leaves in the emulator's folder of `resources`. */
char *requirements_find_resource(const char *resources, const char *name, struct error *error);
#define EMULATOR_SUPERVISOR "cordon-emulator"
#define EMULATOR_KERNEL "vmlinuz"
#define EMULATOR_INITRAMFS "initramfs.cpio"

/* Looks on PATH, and then in the colon-separated `folders`. */
char *requirements_find_program(const char *name, const char *folders);

/*
 * virtiofsd runs only as root. This makes an ordinary user the root of a new user namespace, with
 * the same access to files as before. The process must have one thread.
 */
bool requirements_become_root(struct error *error);
