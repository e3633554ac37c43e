/* The monitor's main thread: requests from front ends, the guest's death, signals and the clock. */
#pragma once

#include "vmm/monitor/monitor.h"

/* Sends CONTROL_DONE with `payload` (which may be NULL), or CONTROL_FAILED if `cause` is set. */
void server_answer(int stream, const struct wire_writer *payload, const struct error *cause);

/*
 * Answers the launch on `launcher` and serves until the monitor should exit. False, with the
 * launch unanswered, only if it could not begin.
 */
bool monitor_serve(struct monitor *monitor, int launcher, const struct launch *launch,
                   struct error *error);
