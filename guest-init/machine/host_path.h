/* The workspace's second place: the path that the project has on the host. */
#pragma once

#include "guest-init/machine/mounts.h"

/* Zeroed, there is none. */
struct host_path {
    char *wanted;
    char *attached; /* that, with the image's links followed; or NULL if it was left out */
    size_t existed; /* the length of the part of `attached` that we did not create */
};

/* Before mounts_reconcile: detaches it unless it can stay. `path` is the next one, or empty. */
void host_path_withdraw(struct host_path *place, const struct mounts *mounts,
                        const struct mount_list *wanted, const char *path);

/* Afterwards. Reports an obstacle only the first time for one path. `owner` is as for user_find. */
enum init_obstacle host_path_provide(struct host_path *place, const struct mounts *mounts,
                                     const char *path, const char *owner);

/* Creates and removes the likely directories, to cache the blocks that this reads. */
void host_path_rehearse(void);
