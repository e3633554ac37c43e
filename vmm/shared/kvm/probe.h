/* Whether this machine can run guests. */
#pragma once

#include "vmm/base/error.h"
#include "vmm/base/wire.h"

/* Opens /dev/kvm if it can boot Linux. Otherwise says, at once, why not and what would help. */
int probe_open_kvm(struct error *error);

/* Changes when the processor does. For telling apart what was saved on different ones. */
void probe_describe_processor(struct wire_writer *description);
