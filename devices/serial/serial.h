/* As much of an 8250 UART as the kernel log needs: it only transmits, and is never busy. */
#pragma once

#include "devices/device.h"

enum {
    SERIAL_WINDOW_SIZE = 8
};

/* Told of each line, without its ending; long ones come in pieces. Called from any vCPU. */
typedef void serial_line_function(void *context, const char *line, size_t size);

struct device *serial_create(const struct device_wiring *wiring, serial_line_function *on_line,
                             void *context);
