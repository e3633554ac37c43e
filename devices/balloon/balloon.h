/* virtio-balloon, for free page reporting alone. It never asks the guest to inflate. */
#pragma once

#include "devices/device.h"

/* Told of each range of guest memory that the guest has freed, and will not use until we reply. */
typedef void balloon_release_function(void *context, void *host, size_t size);

struct device *balloon_create(const struct device_wiring *wiring, balloon_release_function *release,
                              void *context, struct error *error);
