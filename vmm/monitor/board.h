/* Which devices a guest has, and in what order. Saved machines depend on both. */
#pragma once

#include "vmm/monitor/monitor.h"

/* `names` are those of the files in the sandbox's directory. */
bool board_add_devices(struct monitor *monitor, const struct launch *launch,
                       const struct text_list *names, struct error *error);

/* While paused. Closes all their files. The next devices to be added take their slots. */
void board_remove_devices(struct monitor *monitor);
