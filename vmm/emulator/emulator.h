/*
 * The emulated host: a QEMU machine whose CPU has virtualization extensions, and so a real KVM.
 * It sees this machine's files at the same paths, with working flock. There is one per state
 * directory; it starts on demand, and exits when it has been idle with no process of ours in it.
 * Streams are sockets on this machine that carry back-pressure, half-close and close.
 */
#pragma once

#include <sys/types.h>

#include "vmm/base/error.h"
#include "vmm/base/locations.h"

/*
 * Starts the program at `path` there, in a session of its own, with no arguments and an empty
 * environment. The result is a stream to its stdin and stdout. It outlives that stream.
 */
int emulator_spawn(const struct locations *locations, const char *path, struct error *error);

/*
 * Connects to a Unix socket that a process there listens on. Never starts the host. If nothing
 * listens, the error's code is ECONNREFUSED or ENOENT.
 */
int emulator_connect(const struct locations *locations, const char *path, struct error *error);

/* Sends SIGKILL to a process that emulator_spawn started, by its identifier there. */
bool emulator_kill(const struct locations *locations, pid_t process, struct error *error);
