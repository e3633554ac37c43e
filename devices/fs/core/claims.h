/* The files that the guest wrote itself, as it left them. No credential of the user's is in those.
 */
#pragma once

#include "devices/fs/core/session.h"

/* `path` may be NULL. If that file cannot be used, claims are only lost sooner. */
void fs_claims_open(struct fs_server *server, const char *path);
void fs_claims_close(struct fs_server *server);

void fs_claims_add(struct fs_tree *tree, const struct stat *status);
bool fs_claims_hold(const struct fs_tree *tree, const struct stat *status);

/* For a fork, which has a file of its own. */
void fs_claims_save(const struct fs_server *server, struct wire_writer *state);
bool fs_claims_restore(struct fs_server *server, struct wire_reader *state);
