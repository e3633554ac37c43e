/* The processes that stand in for a machine: QEMU, and a file server for each view of the root. */
#pragma once

#include <signal.h>
#include <sys/types.h>

#include "vmm/emulator/supervisor/system.h"

/* Zeroed, nothing runs. */
struct hardware {
    pid_t processes[3];
    size_t process_count;
};

/*
 * The result is the serial port to the agent, which closes if QEMU ends. The processes write to
 * our stderr, as does the kernel, and they die with us. Stop them even after a failure.
 */
int hardware_start(struct hardware *hardware, const struct system *system, unsigned long mebibytes,
                   struct error *error);

/* False once any of the processes has ended. */
bool hardware_check(const struct hardware *hardware, struct error *error);

/* Pulls the plug. The shares write through, so no completed write is lost. */
void hardware_stop(struct hardware *hardware);

/* Blocks the signals that ask the host to stop, and returns them. */
sigset_t hardware_block_signals(void);
