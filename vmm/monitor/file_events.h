/* Passes on what a file server has to tell: refusals to front ends, and host edits to the guest. */
#pragma once

#include "vmm/monitor/monitor.h"

/* Makes a file server and its device. Both last as long as the process, and so must `files`. */
struct device *file_events_create_device(struct monitor *monitor,
                                         const struct device_wiring *wiring, const char *tag,
                                         const struct fs_server_config *files,
                                         struct file_events **made, struct error *error);

/* What was `made`, once its device has been destroyed. */
void file_events_destroy(struct file_events *events);
