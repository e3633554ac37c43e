/* The virtio-mmio registers, version 2. Private to the virtio core. */
#pragma once

#include "devices/virtio/virtio.h"

void virtio_mmio_access(struct device *device, uint64_t offset, void *data, uint32_t size,
                        bool write);

/* Sets bits of the interrupt status, and interrupts the guest. */
void virtio_mmio_interrupt(struct virtio *virtio, uint32_t reasons);

void virtio_mmio_save(const struct virtio *virtio, struct wire_writer *state);
bool virtio_mmio_restore(struct virtio *virtio, struct wire_reader *state);
