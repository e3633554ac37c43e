/* Guest-physical addresses. Snapshots depend on all from DEVICE_HOLE on. */
#pragma once

#include <stdint.h>

#define GDT_ADDRESS UINT64_C(0x500)
#define RANDOM_SEED_ADDRESS UINT64_C(0x6000)
#define BOOT_PARAMETERS_ADDRESS UINT64_C(0x7000)
#define PAGE_TABLES_ADDRESS UINT64_C(0x9000)
#define COMMAND_LINE_ADDRESS UINT64_C(0x20000)
#define MP_TABLE_ADDRESS UINT64_C(0x9fc00) /* the last KiB of base memory, where Linux looks */
#define HIGH_MEMORY UINT64_C(0x100000)

#define DEVICE_HOLE UINT64_C(0xc0000000)
#define VIRTIO_ADDRESS UINT64_C(0xd0000000)
#define IO_APIC_ADDRESS UINT64_C(0xfec00000)
#define LOCAL_APIC_ADDRESS UINT64_C(0xfee00000)
/* For Intel hosts: one page and three pages, below 4 GiB and clear of memory and devices. */
#define IDENTITY_MAP_ADDRESS UINT64_C(0xfffbc000)
#define TASK_STATE_ADDRESS UINT64_C(0xfffbd000)
#define DEVICE_HOLE_END UINT64_C(0x100000000)

enum {
    SERIAL_PORT = 0x3f8,
    SERIAL_INTERRUPT = 4,
    FIRST_VIRTIO_INTERRUPT = 5
};
