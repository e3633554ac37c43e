/*
 * The FUSE server, apart from any transport. One thread at a time may call it.
 *
 * Its root is a synthetic, read-only directory with one entry per share, which guest-init mounts
 * out of sight and binds from. So one device serves any number of shares, and a template, saved
 * with none, gains them on restore. Every file appears to belong to the owner of that root,
 * which guest-init sets by changing its owner.
 */
#pragma once

#include "devices/fs/core/edits.h"
#include "devices/fs/core/errands.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/error.h"
#include "vmm/base/vectors.h"
#include "vmm/base/wire.h"
#include "vmm/shared/paths/rules.h"
#include "vmm/shared/paths/share.h"

/* Hidden directories as they are now, for a server that will have no path to them. */
struct fs_hidden *fs_hidden_find(const struct text_list *paths, struct error *error);
void fs_hidden_destroy(struct fs_hidden *hidden);
DEFINE_CLEANUP(fs_hidden)

struct fs_server;

/*
 * Opens every path that the server will use, and /proc/self/fd, so the process must not fork
 * between this and serving. The server uses up to half of the soft limit on descriptors.
 */
struct fs_server *fs_server_create(const struct fs_server_config *config, struct error *error);
void fs_server_destroy(struct fs_server *server);
DEFINE_CLEANUP(fs_server)

/*
 * Serves one request. Both buffers may be memory that the guest is changing, and `reply` may be
 * empty or too small. Returns the number of bytes of reply, which is 0 where none is due.
 * A server whose listener takes errands may put a request off, and return FS_NO_ANSWER_YET.
 */
#define FS_NO_ANSWER_YET SIZE_MAX
size_t fs_server_handle(struct fs_server *server, struct vectors *request, struct vectors *reply);

/* Forgets the session, as when the device is reset. */
void fs_server_reset(struct fs_server *server);

/* The session: options, nodes and open files, but no host path. The server carries on. */
void fs_server_save(struct fs_server *server, struct wire_writer *state);

/*
 * Loads untrusted state into a new server. Shares are matched by name, and grant only what
 * today's configuration does: whatever belonged to a missing one is stale. A session that has
 * served branch shares alone has told the guest to stop sending OPEN, and cannot gain a live one.
 */
bool fs_server_restore(struct fs_server *server, struct wire_reader *state, struct error *error);
