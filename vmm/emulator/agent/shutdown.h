/* Before the emulated host goes, its monitors save their sandboxes, as at any host's shutdown. */
#pragma once

#include <stddef.h>

/* Sends SIGTERM to every cordon-vmm there is. Returns how many there are. */
size_t shutdown_signal_monitors(void);
