/*
 * A repository that the guest makes has no protection, and the host's git would run its hooks.
 * These tell the listener of each place where there may now be one.
 */
#pragma once

#include "devices/fs/core/session.h"

/* The guest has been allowed to write `path`. */
void fs_repositories_note_write(struct fs_tree *tree, const char *path);

/* Refuses, with a negative errno, a move by which a repository would escape being reported. */
int fs_repositories_check_move(const struct fs_tree *tree, const char *from, const char *to,
                               mode_t mode);

/* The guest has moved `from` to `to`, and with `exchanged` the other way too. */
void fs_repositories_note_move(struct fs_tree *tree, const char *from, const char *to,
                               bool exchanged);
