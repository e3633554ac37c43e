/* Which devices a guest has, and in what order. Saved machines depend on both. */
#pragma once

#include "vmm/monitor/monitor.h"

/* `names` are those of the files in the sandbox's directory. */
bool board_add_devices(struct monitor *monitor, const struct launch *launch,
                       const struct text_list *names, struct error *error);
