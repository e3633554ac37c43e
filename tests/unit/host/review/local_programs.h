/*
 * Stands in for vmm/host/reader/programs.c, as a sanitized build has no programs. The reader is a
 * thread, so that the sanitizers and fuzzers see into it. Git runs in its real jail.
 */
#pragma once

#include "vmm/base/wire.h"

/* Once in a process. Calling it is also what makes the linker prefer this file. */
void local_programs_prepare(void);

/*
 * Until it is called with NULL, each new reader sends these bytes whatever it is asked, as one
 * might that a guest has taken over.
 */
void local_programs_script(const struct wire_writer *frames);
