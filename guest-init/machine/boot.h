/* The set-up that is the same for every sandbox, and so is saved in templates. */
#pragma once

#include "vmm/base/error.h"

/*
 * Leaves the initramfs for the real root, with the kernel's filesystems, limits and loopback
 * ready. `hidden` becomes the initramfs, to which no path leads any more. The roots of the file
 * servers are in it, under their tags.
 */
bool boot_machine(int *hidden, struct error *error);
