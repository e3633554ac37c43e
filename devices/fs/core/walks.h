/*
 * Reading ahead of a walk through a pinned tree. `git status` looks each file up by name, which
 * costs a request for each, whereas a listing brings some 25. So when the guest looks names up in
 * the order of their listings, an errand lists the directories that it will come to next.
 */
#pragma once

#include "devices/fs/core/resolve.h"

/* The guest has looked up something that is pinned. */
void fs_walks_note_lookup(const struct fs_place *place);

/* For errands.c: adds the directories to list now, and asks for another errand if one is due. */
void fs_walks_take(struct fs_server *server, struct text_list *directories);
void fs_walks_continue(struct fs_server *server);
