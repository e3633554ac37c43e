/* Whether the guest's programs get their memory in huge pages, which saves them page faults. */
#pragma once

#include <stdbool.h>

/* They do from the boot on. Does nothing if the kernel has no huge pages. */
void huge_pages_allow(bool wanted);
