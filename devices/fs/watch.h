/* Noticing the host's edits in the directories of live shares that the guest knows. */
#pragma once

#include "devices/fs/session.h"

/* Does nothing unless the configuration asks for it and has a live share. */
void fs_watch_start(struct fs_server *server);
void fs_watch_stop(struct fs_server *server);

/* Watches the node, which is `name` in the host's directory `parent_fd`, if it is a directory. */
void fs_watch_add(struct fs_node *node, int parent_fd, const char *name);
void fs_watch_remove(struct fs_node *node);
/* Watches every directory of a restored session. */
void fs_watch_add_all(struct fs_server *server);

/* The request in hand changes this name, of which the guest's kernel tells its watchers itself. */
void fs_watch_expect(const struct fs_node *parent, const char *name);
/* After each request: drops the events that were expected of it, if it succeeded. */
void fs_watch_settle(struct fs_server *server, bool succeeded);
