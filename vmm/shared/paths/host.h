/*
 * The only ways in which a path reaches the host's kernel: from a root, never above it, and
 * through no symbolic link. The root itself is "".
 *
 * Here and throughout the server, an int result is a negative errno on failure.
 */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

/* For the result of a system call. */
static inline int fs_host_result(ssize_t result)
{
    return result < 0 ? -errno : (int)result;
}

/* With O_PATH, a final symbolic link is itself opened. */
int fs_host_open(int root_fd, const char *path, int flags);
int fs_host_status(int root_fd, const char *path, struct stat *status);
/* NULL on failure. */
DIR *fs_host_list(int root_fd, const char *path);

/* Whether a failure of the first two means that nothing is at the path. */
bool fs_host_is_missing(int result);

/* A mount of /proc would show the guest this process's memory. */
bool fs_host_is_procfs(int fd);

/* One name: not empty, not too long, no dot entry, no slash. */
int fs_host_check_name(const char *name);
/* Whether it is one or more such names. */
bool fs_host_is_path(const char *path);
int fs_host_join(char path[PATH_MAX], const char *directory, const char *name);

/* The name of a descriptor in /proc/self/fd, through which an O_PATH one can be acted on. */
struct fs_host_link {
    char name[12];
};
struct fs_host_link fs_host_link(int fd);

enum fs_walk_step {
    FS_WALK_ENTER, /* if the entry is a directory */
    FS_WALK_PASS,
    FS_WALK_STOP,
};

typedef enum fs_walk_step fs_walk_visitor(void *context, const char *path);

/*
 * Visits what is below `start`, holding one descriptor at a time. Returns 1 if the visitor
 * stopped it, 0 if everything was seen, and -E2BIG after `limit` entries. An unreadable directory
 * is an error if the guest could have made it so, and is otherwise passed over.
 */
int fs_host_walk(int root_fd, const char *start, size_t limit, fs_walk_visitor *visit,
                 void *context);

struct fs_identity {
    uint64_t device, inode;
};

struct fs_identity_list {
    struct fs_identity *items;
    size_t count;
};

static inline bool fs_same_identity(struct fs_identity first, struct fs_identity second)
{
    return first.device == second.device && first.inode == second.inode;
}

void fs_identity_add(struct fs_identity_list *list, const struct stat *status);
bool fs_identity_listed(const struct fs_identity_list *list, const struct stat *status);

int64_t fs_change_time(const struct stat *status);

enum {
    FS_FINE_TIME_STEP = 20000000, /* in nanoseconds: two ticks of the slowest kernel clock */
    FS_COARSE_TIME_STEP = 2000000000,
};

/* How long after a change at this time another might be given the same. */
static inline int64_t fs_time_step(int64_t changed)
{
    return changed % 1000000000 ? FS_FINE_TIME_STEP : FS_COARSE_TIME_STEP;
}
