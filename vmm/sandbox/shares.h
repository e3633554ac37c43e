/* The host directories that a sandbox sees. Private to this folder. */
#pragma once

#include "devices/fs/server.h"
#include "vmm/sandbox/sandbox.h"

/* Makes host paths canonical, and refuses any that is missing or unfit to share. */
bool shares_resolve(const struct runtime *runtime, struct specification *specification,
                    struct error *error);

/* The same shares as the file server and as guest-init are told of them. Borrows the sandbox. */
struct shares {
    struct fs_server_config server;
    struct fs_share served[MOUNT_LIMIT + 1];
    struct guest_mount mounts[MOUNT_LIMIT + 1];
    struct text_list strings;
};

void shares_plan(const struct sandbox *sandbox, struct shares *shares);
void shares_clear(struct shares *shares);
