/* The set-up that is the same for every sandbox, and so is saved in templates. */
#pragma once

#include "vmm/base/error.h"

/*
 * Leaves the initramfs for the real root, with the kernel's filesystems, limits and loopback
 * ready. `shares` becomes the file server's root, to which no path leads.
 */
bool boot_machine(int *shares, struct error *error);
