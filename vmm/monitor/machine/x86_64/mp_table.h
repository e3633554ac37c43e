/* The Intel MultiProcessor table, from which a guest without ACPI learns of its vCPUs. */
#pragma once

#include "vmm/base/wire.h"

/* The bytes that belong at MP_TABLE_ADDRESS: under 1 KiB for up to 32 vCPUs. */
void mp_table_build(struct wire_writer *table, uint32_t vcpu_count);
