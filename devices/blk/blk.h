/*
 * virtio-blk, with 4096-byte blocks so that no request splits a block of a layer.
 *
 * A guest's filesystem does not recover from a failed write. So a request that finds the host's
 * disk full stays in the ring, and is tried again until there is room.
 */
#pragma once

#include "devices/device.h"
#include "vmm/shared/layers/disk.h"

/* Borrows `disk`, which others may use only while the device is quiesced. */
struct device *blk_create(const struct device_wiring *wiring, struct disk *disk,
                          struct error *error);
