/* Telling front ends, by the size of FILE_RUNNING, that a disk waits for room on the host's. */
#pragma once

#include "vmm/monitor/monitor.h"

/* Any thread. As `await_room` of a device's wiring. */
void room_note_wait(struct monitor *monitor, int cause);
