/* The image's accounts, straight from /etc/passwd and /etc/group, either of which may be absent. */
#pragma once

#include <sys/types.h>

#include "vmm/base/error.h"

struct user {
    uid_t uid;
    gid_t gid;
    char *name;
    char *home;
    char *shell;
};

void user_clear(struct user *user);
#define scoped_user __attribute__((cleanup(user_clear)))

/*
 * `wanted` is NAME or UID, either with an optional :GROUP. A number needs no account. An empty
 * name means `user` if the image has one, and otherwise root. `user` starts zeroed.
 */
bool user_find(const char *wanted, struct user *user, struct error *error);

/* Gives this process the user's identity and groups, for good. */
bool user_become(const struct user *user, struct error *error);

/* Enters /workspace if `has_workspace`; otherwise the user's home or, failing that, the root. */
bool user_enter_default_directory(const struct user *user, bool has_workspace, struct error *error);
