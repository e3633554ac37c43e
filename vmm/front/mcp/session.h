/*
 * The sandboxes and snapshots of one `cordon mcp`. An agent reaches only these, and only these
 * are cleaned up: not the user's own, even those that the user derives from them.
 *
 * Each tool call is a process, so the list of them is in shared memory, under a lock that dies
 * with its holder. That lock is taken before a sandbox's, never after.
 */
#pragma once

#include "vmm/host/saves/snapshots.h"

enum {
    SESSION_DEFAULT_SANDBOXES = 8,
    SESSION_SANDBOX_LIMIT = 64,
    SESSION_SNAPSHOT_LIMIT = 32,
};

struct session {
    struct runtime *runtime;
    struct sandbox_request request; /* the user's, for the main sandbox; borrowed */
    char *main_name;
    uint32_t most_sandboxes;

    char *server; /* from process_describe_self */
    int lock;
    struct holdings *holdings;
};

/* Completes a session whose first members are set, and refuses a bad policy. Starts nothing. */
bool session_open(struct session *session, struct error *error);
void session_close(struct session *session);

/*
 * Opens one of its sandboxes; with no `name`, the main one, which is created if need be.
 * Anyone else's is reported as if it did not exist. One whose time has run out is only for a peek.
 */
bool session_open_sandbox(struct session *session, struct sandbox *sandbox, const char *name,
                          enum sandbox_access access, struct error *error);

/* A sandbox's policy_briefing.h, or that which the main one would have. Never waits for a lock. */
json_t *session_brief(struct session *session, const char *name, struct error *error);

/* Adds the names of the forks to `forks`, after a failure too. */
bool session_fork(struct session *session, const char *name, struct sandbox_request request,
                  struct text_list *forks, struct error *error);

/* Before whatever would set it running: only the user pauses, and only the user resumes. */
bool session_check_unpaused(const struct sandbox *sandbox, struct error *error);

bool session_snapshot(struct session *session, const char *name, struct snapshot *snapshot,
                      struct error *error);
bool session_rollback(struct session *session, const char *name, const char *snapshot,
                      struct error *error);

/* As review_undo, for the agent's own sync or rollback. Any work that it puts aside is a fork. */
json_t *session_undo(struct session *session, const char *name, struct error *error);

/*
 * The user can undo it. Not the main sandbox, whose successor would be rid of whatever the user had
 * revoked.
 */
bool session_remove_fork(struct session *session, const char *name, struct error *error);
bool session_remove_snapshot(struct session *session, const char *name, struct error *error);

/* Adds the names of those that still exist. */
bool session_list(struct session *session, struct text_list *sandboxes, struct text_list *snapshots,
                  struct error *error);

/* Removes them all, but keeps changes to the workspace as `cordon run` does. Tells the user. */
void session_clean_up(struct session *session);
