/* virtio-fs: carries FUSE requests to the server. The guest mounts it by its `tag`. */
#pragma once

#include "devices/device.h"
#include "devices/fs/server.h"
#include "vmm/base/loop.h"

/* Borrows `server`, whose state it saves and restores with its own. */
struct device *virtio_fs_create(const struct device_wiring *wiring, const char *tag,
                                struct fs_server *server, struct error *error);

/* The loop of the device's thread, whose callbacks may call the server. */
struct loop *virtio_fs_loop(struct device *device);
