/* Noticing the host's edits in live shares, and queueing them for the guest. */
#pragma once

#include <stdint.h>

#include "vmm/base/text.h"

struct fs_node;
struct fs_server;

/* When this is readable, call fs_server_notice_edits. -1 if the server watches nothing. */
int fs_server_watch_fd(const struct fs_server *server);
void fs_server_notice_edits(struct fs_server *server);

enum {
    FS_DISPLACED_LIMIT = 1024,
    FS_EDIT_TEXT_LIMIT = 32 << 10, /* bytes of paths, after which a batch takes no more */
};

/* What the guest should touch (touch.h) so that its watchers hear of the host's edits. */
struct fs_edits {
    struct text_list paths;                 /* from the synthetic root */
    uint64_t displaced[FS_DISPLACED_LIMIT]; /* nodes of files that were replaced or removed */
    size_t displaced_count;
};

/* Moves a batch into the empty `edits`. Returns whether more are waiting. */
bool fs_server_take_edits(struct fs_server *server, struct fs_edits *edits);

/* The rest is for the server itself. */

/* Does nothing unless the configuration asks for it and has a live share. */
void fs_edits_start(struct fs_server *server);
void fs_edits_stop(struct fs_server *server);

/* The request in hand changes this name, of which the guest's kernel tells its watchers itself. */
void fs_edits_expect(const struct fs_node *parent, const char *name);
/* After each request: drops the events that were expected of it, if it succeeded. */
void fs_edits_settle(struct fs_server *server, bool succeeded);
