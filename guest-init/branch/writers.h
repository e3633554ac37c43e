/* The files that processes have open for writing, or mapped so. Any may be half written. */
#pragma once

#include "vmm/base/cleanup.h"
#include "vmm/shared/protocol/changes.h"

/* Those on the root are left out. `writers` starts zeroed. */
void writers_find(struct changes_writers *writers);
void writers_clear(struct changes_writers *writers);
#define scoped_writers scoped(writers_clear)
