/*
 * Keeps a share's credentials (classifier.h) from the guest. Unlike a path rule this goes by what
 * a file holds, so it is asked again with every request. What the guest wrote itself stays its own
 * until the host changes it.
 */
#pragma once

#include "devices/fs/core/session.h"
#include "vmm/shared/paths/classifier.h"

/* `tree` has its root by now. */
struct fs_screen *fs_screen_open(struct fs_tree *tree, const struct fs_share *share,
                                 struct error *error);
void fs_screen_close(struct fs_screen *screen);

struct classifier *fs_screen_classifier(const struct fs_tree *tree);

/* For the file that was found at `path`. */
enum credential_verdict fs_screen_judge(struct fs_tree *tree, const char *path,
                                        const struct stat *status);

/* Before the name `path` is made, removed or replaced. `node` is of the file there, or NULL. */
int fs_screen_vacate(struct fs_tree *tree, const char *path, struct fs_node *node);

/* Before the file at `from` gets the name `to`. */
int fs_screen_carry(struct fs_tree *tree, const char *from, const char *to);

/* Likewise if it keeps its old name too. */
int fs_screen_link(struct fs_tree *tree, const char *from, const char *to);

/* The file at `path` is the guest's work. */
void fs_screen_claim(struct fs_tree *tree, const char *path, const struct stat *status);
