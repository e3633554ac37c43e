/* The host's shared directories, bound from the file server's root to their paths. */
#pragma once

#include "vmm/base/error.h"
#include "vmm/base/wire.h"
#include "vmm/shared/protocol/protocol.h"

struct mount_entry {
    char *share;
    char *path;
    enum init_mount_mode mode;
    uint32_t branch_number;
};

/* Sorted by path, so a mount comes before those inside it. */
struct mount_list {
    struct mount_entry entries[INIT_MOUNT_LIMIT];
    size_t count;
};

/* Decodes INIT_CONFIGURE's list into an empty `list`. A bad one fails the reader. */
void mount_list_decode(struct mount_list *list, struct wire_reader *reader);
void mount_list_clear(struct mount_list *list);

struct mounts {
    int hidden; /* from boot_machine */
    struct mount_list attached;
};

/* Chooses whom shared files appear to belong to. `owner` is as for user_find. */
bool mounts_set_owner(struct mounts *mounts, const struct mount_list *wanted, const char *owner,
                      struct error *error);

/* Makes `wanted` the attached list, leaving alone the mounts that need not change. */
bool mounts_reconcile(struct mounts *mounts, const struct mount_list *wanted, struct error *error);

/* Whether that would leave what is at `path` alone. */
bool mounts_would_keep(const struct mounts *mounts, const struct mount_list *wanted,
                       const char *path);

bool mounts_have_workspace(const struct mounts *mounts);

/* The attached branch, or NULL. */
const struct mount_entry *mounts_branch(const struct mounts *mounts);

/*
 * An overlay remembers for good that a name was missing, even if it lies over a live share, as a
 * set-up's output does in the mode ro. This has it look again.
 */
void mounts_forget_misses(const struct mounts *mounts);
