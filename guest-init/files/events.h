/* Raising inotify events for the host's edits in live shares: see vmm/shared/protocol/touch.h. */
#pragma once

#include "vmm/base/wire.h"

/*
 * Acts on the rest of an INIT_RAISE_EVENTS. The current directory must be the hidden one, where
 * even read-only shares are mounted writable. A file that has gone again is passed over.
 */
void events_raise(struct wire_reader request);

/* Opens a node of the file server, whose root is `shares`, with O_PATH. -1 with errno on failure.
 */
int events_open_node(int shares, uint64_t node);
