/* The changes to a file that Landlock does not confine: its mode, times and extended attributes. */
#pragma once

#include <sys/stat.h>

#include "vmm/base/wire.h"

enum fs_change_kind {
    FS_CHANGE_MODE,
    FS_CHANGE_TIMES,
    FS_CHANGE_SET_ATTRIBUTE,
    FS_CHANGE_REMOVE_ATTRIBUTE,
};

/* Everything here is borrowed. */
struct fs_change {
    enum fs_change_kind kind;
    mode_t mode;
    struct timespec times[2]; /* as for utimensat */
    const char *name;         /* this and the rest are as for fsetxattr */
    const void *value;
    size_t size;
    int flags;
};

/*
 * `proc_fd` is /proc/self/fd. For a mode or times, `fd` may be an O_PATH descriptor. Returns 0 or a
 * negative errno.
 */
int fs_change_make(int proc_fd, int fd, const struct fs_change *change);

void fs_change_encode(const struct fs_change *change, struct wire_writer *bytes);

/* The bytes are untrusted. Only attributes that are named user.* pass. */
bool fs_change_decode(struct wire_reader *bytes, struct fs_change *change);
