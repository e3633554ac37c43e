/*
 * Errands: what the server has guest-init do to the guest's caches, since virtio-fs gives it no
 * way to do so itself. One is under way at a time, and each may safely be repeated.
 */
#pragma once

#include <stdint.h>

#include "vmm/base/text.h"

struct fs_server;

enum {
    FS_RECALL_LIMIT = 4096
};

struct fs_errand {
    struct text_list directories;       /* to list ahead of a walk; from the synthetic root */
    uint64_t recalled[FS_RECALL_LIMIT]; /* nodes whose names and attributes are to expire */
    size_t recalled_count;
};

/* When the listener's time has come: fills the empty `errand`. False if there is none after all. */
bool fs_server_take_errand(struct fs_server *server, struct fs_errand *errand);

/* Must follow each errand that was taken, whatever becomes of it. */
void fs_server_end_errand(struct fs_server *server, bool done);

/* When this has changed, offer the server again every request that it has put off. */
uint64_t fs_server_errands_ended(const struct fs_server *server);
