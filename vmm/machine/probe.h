/* Whether this machine can run guests. */
#pragma once

#include "vmm/base/error.h"

/* Opens /dev/kvm if it can boot Linux. Otherwise says, at once, why not and what would help. */
int probe_open_kvm(struct error *error);
