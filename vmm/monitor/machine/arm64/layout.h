/* Guest-physical addresses, and interrupts. Snapshots depend on all of them. */
#pragma once

#include <stdint.h>

#define GIC_DISTRIBUTOR_ADDRESS UINT64_C(0x08000000)
#define GIC_DISTRIBUTOR_SIZE UINT64_C(0x10000)
#define GIC_REDISTRIBUTORS_ADDRESS UINT64_C(0x08100000)
#define GIC_REDISTRIBUTOR_SIZE UINT64_C(0x20000) /* for each vCPU */
#define SERIAL_ADDRESS UINT64_C(0x09000000)
#define VIRTIO_ADDRESS UINT64_C(0x0a000000)
#define MEMORY_ADDRESS UINT64_C(0x40000000) /* all of it, in one piece */

enum {
    /* Each vCPU has 32 interrupts of its own. Devices count theirs from the first shared one. */
    GIC_PRIVATE_INTERRUPTS = 32,
    GIC_INTERRUPTS = 64,
    SERIAL_INTERRUPT = 0,
    FIRST_VIRTIO_INTERRUPT = 1,
};
