/* The device's end of vhost-user, by which QEMU hands its queues to another process. */
#pragma once

#include "vmm/base/error.h"
#include "vmm/emulator/rootfs/passthrough.h"

/* Serves a virtio-fs device until QEMU closes `socket`. All guest memory must be one file. */
bool vhost_serve(int socket, struct passthrough *server, struct error *error);
