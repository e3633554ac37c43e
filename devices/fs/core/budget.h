/* The bound on what the guest may write to shares. It counts blocks, as the host's disk does. */
#pragma once

#include "devices/fs/core/session.h"

/* Each takes from the budget before the host is asked, or returns -EDQUOT. */
int fs_budget_take_range(struct fs_node *node, uint64_t offset, uint64_t size);
/* For a name or an extended attribute. */
int fs_budget_take_entry(struct fs_server *server, uint64_t size);
