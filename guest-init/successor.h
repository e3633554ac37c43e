/*
 * A saved guest keeps the guest-init that it booted with, and with it the state of its commands.
 * To bring it up to date, the host starts today's guest-init beside it as a successor, which serves
 * the requests about the branch on a port of its own (vmm/host/launch/guest_update.h), and flushes
 * the branch as it is written (flusher.h).
 *
 * A successor keeps no state: each connection begins with INIT_GREET, which names the branch. So
 * nothing that PID 1 does later can leave it behind, and if it is killed the host starts another.
 */
#pragma once

/* Returns the exit status, once a successor listens in the background. Deletes `program`. */
int successor_start(const char *program);
