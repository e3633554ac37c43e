/* What a file server is to serve (devices/fs/server.h). */
#pragma once

#include <stdint.h>

#include "vmm/shared/paths/rules.h"

struct fs_change;
struct fs_hidden;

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
    FS_VECTOR_LIMIT = 1024, /* parts of one request or reply */
    FS_SHARE_LIMIT = 32,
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
    /* Optional. Call fs_server_take_errand after this long, instead of at any time given before. */
    void (*errand)(void *context, uint32_t milliseconds);
    /* Needed with `edited` or `errand`. A line for the sandbox's log. */
    void (*note)(void *context, const char *message);
    /* Optional. Does what fs_change_make does, for a server that may not. */
    int (*change)(void *context, int fd, const struct fs_change *change);
    void *context;
};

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
