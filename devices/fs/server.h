/*
 * The FUSE server, apart from any transport. One thread at a time may call it.
 *
 * Its root is a synthetic, read-only directory with one entry per share, which guest-init mounts
 * out of sight and binds from. So one device serves any number of shares, and a template, saved
 * with none, gains them on restore. Every file appears to belong to the owner of that root,
 * which guest-init sets by changing its owner.
 */
#pragma once

#include "vmm/base/cleanup.h"
#include "vmm/base/error.h"
#include "vmm/base/vectors.h"
#include "vmm/base/wire.h"
#include "vmm/shared/paths/rules.h"

enum fs_share_mode {
    FS_SHARE_READ_WRITE, /* live: the guest's next open sees a host edit */
    FS_SHARE_READ_ONLY,  /* live too */
    FS_SHARE_BRANCH,     /* read-only, cached for good, the lower layer of an overlay */
};

struct fs_share {
    const char *name; /* in the synthetic root */
    const char *host_path;
    const char *mounted_path; /* where this process finds it, if not at `host_path` */
    const char *guest_path;   /* for the listener's reports; the server has no use for it */
    enum fs_share_mode mode;
    struct path_rule_lists rules;
    struct text_list reveal;  /* patterns for the credentials that are not hidden (screen.h) */
    struct text_list tracked; /* paths of those that git tracks, whatever the share's index says */
    /* Branch only: the journal of what was read through (baseline.h). Created if it is missing. */
    const char *baseline_path;
    /*
     * Branch only: the directory of its pinned tree (pinned.h). Then `host_path` is only for what
     * that tree leaves to be read through, and may be NULL. Without one, everything is.
     */
    const char *pinned_path;
};

enum {
    FS_SHARE_LIMIT = 32,
    FS_VECTOR_LIMIT = 1024, /* parts of one request or reply */
};

/* What a refusal names as its rule, if the file is a credential. */
#define FS_CREDENTIAL_RULE "that hides credentials"

/* Whom the server tells of things, at a rate that the guest chooses. Paths are within `share`. */
struct fs_listener {
    /* Optional. A rule refused a request. */
    void (*denied)(void *context, const char *share, const char *path, const char *rule);
    /* Optional. The guest may have made a git repository here, or changed what one runs. */
    void (*repository)(void *context, const char *share, const char *path);
    /* Optional. The guest asked for a version of a file in a branch that the host no longer has. */
    void (*stale)(void *context, const char *path);
    /* Optional, and turns watching on. fs_server_take_edits now has something to give. */
    void (*edited)(void *context);
    /* Needed with `edited`. A line for the sandbox's log. */
    void (*note)(void *context, const char *message);
    void *context;
};

/* Hidden directories as they are now, for a server that will have no path to them. */
struct fs_hidden *fs_hidden_find(const struct text_list *paths, struct error *error);
void fs_hidden_destroy(struct fs_hidden *hidden);
DEFINE_CLEANUP(fs_hidden)

struct fs_server_config {
    const struct fs_share *shares; /* copied */
    size_t share_count;
    /* Directories that no share exposes or lets the guest move. Missing ones are passed over. */
    struct text_list hidden_paths;
    const struct fs_hidden *hidden_before; /* more of them, or NULL; copied */
    const char *claims_path; /* optional: a file in which claims.h outlives this server */
    uint64_t write_limit;    /* bytes that the guest may write to shares, in all. 0: any number */
    struct fs_listener listener;
    /* How long the guest may trust names and attributes in live shares. 0: one second. */
    uint32_t live_cache_milliseconds;
    /* How many files the server remembers before it makes the guest look some up again. 0: 2^20. */
    uint32_t node_limit;
};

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
 */
size_t fs_server_handle(struct fs_server *server, struct vectors *request, struct vectors *reply);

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
