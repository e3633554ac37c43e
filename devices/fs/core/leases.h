/*
 * Leases: files of a read-write share whose names and attributes the guest keeps for long.
 *
 * The guest still sees an edit within a second. Its kernel checks a directory's permissions before
 * it uses any name in it, and a directory's attributes last only until a second after its leases
 * were last reviewed. A review compares each with the host's file. The guest gets no further until
 * an errand has recalled those that differ. Nothing here relies on inotify, which misses edits.
 */
#pragma once

#include "devices/fs/core/session.h"

void fs_leases_start(struct fs_server *server);
/* Before the nodes are cleared. */
void fs_leases_clear(struct fs_server *server);

/* Before the guest is told of the node by this path. Leases it, if it is a file that qualifies. */
void fs_leases_offer(struct fs_node *node, const char *path, const struct stat *status);

/* For how long the guest, which is about to be told of this status, may keep it. */
uint32_t fs_leases_milliseconds(struct fs_node *node, const struct stat *status);

/* Does nothing unless the node is a directory whose review is due. */
void fs_leases_review(struct fs_node *directory);

/* These three return 0 or FS_PUT_OFF. Before the guest may use the names in a directory: */
int fs_leases_admit(struct fs_node *directory);
/* Before a node gets another name, which its directory's reviews would not cover: */
int fs_leases_surrender(struct fs_node *node);
/* Likewise for whichever file the guest knows by this name, which the host may have replaced: */
int fs_leases_surrender_name(struct fs_node *directory, const char *name);

/* An open file is used without its directory, so it loses its lease unless it is soon closed. */
void fs_leases_note_open(struct fs_node *node, const struct stat *status);
void fs_leases_note_closed(struct fs_node *node);

/* The guest has forgotten the node. This may free its directory, but not the node. */
void fs_leases_forget(struct fs_node *node);

/* For errands.c. No lease is given until an errand, if need be an empty one, has succeeded. */
bool fs_leases_await_trial(const struct fs_server *server);
size_t fs_leases_take_recalls(struct fs_server *server, uint64_t *nodes);
void fs_leases_end_recalls(struct fs_server *server, bool done);

void fs_leases_save(const struct fs_server *server, struct wire_writer *state);
bool fs_leases_restore(struct fs_server *server, struct wire_reader *state);
