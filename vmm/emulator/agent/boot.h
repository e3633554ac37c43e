/* From an empty initramfs to a system that has KVM and the outside's files. */
#pragma once

#include "vmm/base/error.h"

/* The result is the port to the supervisor, which has been told that the host is ready. */
int boot_host(struct error *error);
