#pragma once

#include "devices/fs/core/session.h"

/* Opens the shares and notes the hidden directories. Close them after a failure too. */
bool fs_shares_open(struct fs_server *server, const struct fs_server_config *config,
                    struct error *error);
void fs_shares_close(struct fs_server *server);
