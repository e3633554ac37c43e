/* The image's accounts, straight from /etc/passwd and /etc/group, either of which may be absent. */
#pragma once

#include <sys/types.h>

#include "vmm/base/error.h"

struct user {
    uid_t uid;
    gid_t gid;
    bool has_one_group; /* it was chosen, and replaces those that /etc/group gives */
    char *name;
    char *home;
    char *shell;
};

void user_clear(struct user *user);
#define scoped_user __attribute__((cleanup(user_clear)))

/*
 * `wanted` is NAME or UID, either with an optional :GROUP. A number needs no account, and is
 * then in group 0, as in Docker. Empty, it means the image's USER; failing that, `user` if the
 * image has such an account, and otherwise root. `user` starts zeroed. A failure has the code
 * EUSERS.
 */
bool user_find(const char *wanted, struct user *user, struct error *error);

/* Gives this process the user's identity and groups, for good. */
bool user_become(const struct user *user, struct error *error);

/* Enters the first that applies: /workspace, the image's WORKDIR, the user's home, the root. */
bool user_enter_default_directory(const struct user *user, bool has_workspace, struct error *error);
