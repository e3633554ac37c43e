/* The machine as the guest's kernel is told of it. No KVM is involved. */
#pragma once

#include "vmm/monitor/machine/boot_files.h"
#include "vmm/monitor/machine/machine.h"
#include "vmm/monitor/machine/placement.h"

enum {
    DEVICE_TREE_SIZE_LIMIT = 64 << 10,
    DEVICE_TREE_SEED_SIZE = 32
};

struct device_tree_contents {
    uint64_t memory_size;
    uint32_t vcpu_count;
    uint32_t affinities[MACHINE_VCPU_LIMIT];
    struct placement serial;
    uint32_t virtio_count;
    struct placement virtio[MACHINE_VIRTIO_LIMIT];
    const char *command_line;
    struct loaded_kernel kernel;
    uint8_t random_seed[DEVICE_TREE_SEED_SIZE];
};

/* Replaces what `tree` holds with a flattened tree. */
bool device_tree_build(const struct device_tree_contents *contents, struct wire_writer *tree,
                       struct error *error);
