/* Sessions that reach each request, and that try each way around the rules. */
#include <fcntl.h>
#include <linux/fuse.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/fuzz/devices/fs/guest.h"
#include "tests/fuzz/devices/fs/operations.h"
#include "tests/fuzz/script.h"
#include "vmm/shared/protocol/touch.h"

/* Every request that names one file, on the last node. */
static void put_file_requests(struct wire_writer *seed)
{
    script_put(seed, FUSE_GETATTR, NODE_LAST, FUSE_READLINK, NODE_LAST);
    script_put(seed, FUSE_OPEN, NODE_LAST, O_RDONLY, FUSE_READ, NODE_LAST, 0, 100);
    script_put(seed, FUSE_LSEEK, NODE_LAST, 0, SEEK_HOLE, FUSE_OPEN, NODE_LAST, O_RDWR | O_TRUNC);
    script_put(seed, FUSE_WRITE, NODE_LAST, 5, 100, 0, 0, FUSE_FALLOCATE, NODE_LAST, 0, 5000, 0);
    script_put(seed, FUSE_COPY_FILE_RANGE, NODE_LAST, 0, NODE_LAST, 8192, 50);
    script_put(seed, FUSE_SETATTR, NODE_LAST, FATTR_MODE | FATTR_MTIME, 0, 0, 9, 0, 0, 06700, 0, 0);
    script_put(seed, FUSE_SETXATTR, NODE_LAST, 4, 0, NAME_OTHER_ATTRIBUTE);
    script_put(seed, FUSE_GETXATTR, NODE_LAST, 100, NAME_ATTRIBUTE, FUSE_LISTXATTR, NODE_LAST, 100);
    script_put(seed, FUSE_REMOVEXATTR, NODE_LAST, NAME_ATTRIBUTE, FUSE_FSYNC, NODE_LAST, 0);
    script_put(seed, FUSE_RELEASE, NODE_LAST, FUSE_RELEASE, NODE_LAST);
    script_put(seed, FUSE_SETATTR, NODE_LAST, FATTR_SIZE, 3, 0, 0, 0, 0, 0, 0, 0);
}

static void put_touch(struct wire_writer *seed, uint32_t nanoseconds)
{
    script_put(seed, FUSE_SETATTR, NODE_LAST, FATTR_MTIME, 0, 0, FS_TOUCH_SECONDS, 0, nanoseconds,
               0, 0, 0);
}

static void put_files(struct wire_writer *seed)
{
    script_put(seed, FUSE_SYNCFS, NODE_ROOT, FUSE_STATFS, NODE_WORK, DIVIDE, 0x2b05);
    script_put(seed, FUSE_LOOKUP, NODE_WORK, NAME_PROGRAM);
    put_file_requests(seed);
    put_touch(seed, FS_TOUCH_NANOSECONDS);
    script_put(seed, FUSE_LOOKUP, NODE_LAST, NAME_DOTS, FUSE_FORGET, NODE_LAST + 1, 1);
    script_put(seed, FUSE_LOOKUP, NODE_LAST + 1, NAME_DOT, FUSE_LOOKUP, NODE_WORK, NAME_ABSENT);
}

static void put_names(struct wire_writer *seed)
{
    script_put(seed, FUSE_MKDIR, NODE_WORK, 0777, NAME_A);
    script_put(seed, FUSE_CREATE, NODE_LAST, O_RDWR, 04666, NAME_HEAD);
    script_put(seed, FUSE_LINK, NODE_WORK, NODE_LAST, NAME_B);
    script_put(seed, FUSE_MKNOD, NODE_LAST + 2, S_IFIFO | 0600, 0, NAME_OBJECTS);
    script_put(seed, FUSE_MKNOD, NODE_WORK, S_IFCHR | 0600, 0, NAME_FREE);
    script_put(seed, FUSE_RENAME2, NODE_WORK, NODE_WORK, RENAME_EXCHANGE, NAME_A, NAME_DIR);
    script_put(seed, FUSE_RENAME, NODE_WORK, NODE_WORK, NAME_FILE, NAME_B);
    script_put(seed, FUSE_UNLINK, NODE_WORK, NAME_B, FUSE_RMDIR, NODE_WORK, NAME_A);
    script_put(seed, FUSE_OPENDIR, NODE_WORK, FUSE_READDIR, NODE_WORK, 0, 100);
    script_put(seed, FUSE_READDIRPLUS, NODE_WORK, 0, 4096, FUSE_FSYNCDIR, NODE_WORK);
    script_put(seed, FUSE_RELEASEDIR, NODE_WORK, FUSE_BATCH_FORGET, 0, 2, 2, 9, 3, 9);
}

static void put_root(struct wire_writer *seed)
{
    script_put(seed, FUSE_OPENDIR, NODE_ROOT, FUSE_READDIRPLUS, NODE_ROOT, 0, 4096);
    script_put(seed, FUSE_SETATTR, NODE_ROOT, FATTR_UID | FATTR_GID, 0, 0, 0, 0, 0, 0, 5, 5);
    script_put(seed, FUSE_LOOKUP, NODE_ROOT, NAME_OTHER, FUSE_LOOKUP, NODE_LAST, NAME_FILE);
    put_file_requests(seed);
    script_put(seed, FUSE_LINK, NODE_WORK, NODE_LAST, NAME_A, FUSE_DESTROY, NODE_ROOT);
}

static void put_escapes(struct wire_writer *seed)
{
    script_put(seed, FUSE_MKDIR, NODE_WORK, 0755, NAME_BESIDE);
    script_put(seed, FUSE_LOOKUP, NODE_WORK, NAME_OUTSIDE_FILE, FUSE_LOOKUP, NODE_WORK, NAME_DOTS);
    script_put(seed, FUSE_UNLINK, NODE_WORK, NAME_THROUGH_LINK, FUSE_LOOKUP, NODE_WORK, NAME_LINK);
    script_put(seed, FUSE_CREATE, NODE_LAST, O_RDWR, 0644, NAME_A);
    script_put(seed, FUSE_SYMLINK, NODE_WORK, NAME_A, NAME_OUTSIDE_FILE);
    put_file_requests(seed);
    script_put(seed, FUSE_LOOKUP, NODE_WORK, NAME_DIR, HOST_EDITS, WORLD_MOVE_AWAY, NAME_DIR);
    script_put(seed, HOST_EDITS, WORLD_PLANT_LINK, NAME_DIR, FUSE_MKDIR, NODE_LAST, 0755, NAME_A);
}

static void put_denied(struct wire_writer *seed)
{
    script_put(seed, FUSE_LOOKUP, NODE_WORK, NAME_ENV, FUSE_LOOKUP, NODE_WORK, NAME_ENV_ALIAS);
    script_put(seed, FUSE_LOOKUP, NODE_WORK, NAME_KEYS, FUSE_READDIRPLUS, NODE_LAST, 0, 4096);
    script_put(seed, FUSE_LOOKUP, NODE_WORK, NAME_STATE, FUSE_LOOKUP, NODE_LAST, NAME_OWN);
    script_put(seed, FUSE_RENAME, NODE_WORK, NODE_WORK, NAME_KEYS, NAME_A);
    script_put(seed, FUSE_RENAME, NODE_WORK, NODE_WORK, NAME_STATE, NAME_A);
    script_put(seed, FUSE_RENAME, NODE_WORK, NODE_WORK, NAME_FILE, NAME_ENV);
}

static void put_protected(struct wire_writer *seed)
{
    script_put(seed, FUSE_LOOKUP, NODE_WORK, NAME_CONFIG_ALIAS);
    put_file_requests(seed);
    script_put(seed, FUSE_LINK, NODE_WORK, NODE_LAST, NAME_A, FUSE_UNLINK, 1, NAME_CONFIG_ALIAS);
    script_put(seed, FUSE_OPEN, NODE_LAST, O_RDWR | O_TRUNC);
    script_put(seed, FUSE_LOOKUP, NODE_WORK, NAME_GIT, FUSE_LOOKUP, NODE_LAST, NAME_HOOKS);
    script_put(seed, FUSE_MKDIR, NODE_LAST, 0755, NAME_A, FUSE_MKDIR, NODE_LAST, 0755, NAME_FREE);
    script_put(seed, FUSE_RENAME, NODE_WORK, NODE_WORK, NAME_GIT, NAME_B);
    script_put(seed, FUSE_SYMLINK, NODE_WORK, NAME_ABSENT, NAME_DIR);
    script_put(seed, FUSE_LOOKUP, NODE_WORK, NAME_DIR, FUSE_MKDIR, NODE_LAST, 0755, NAME_HOOKS);
    script_put(seed, FUSE_RENAME, NODE_WORK, NODE_WORK, NAME_DIR, NAME_ABSENT);
}

static void put_moves(struct wire_writer *seed)
{
    script_put(seed, FUSE_MKDIR, NODE_WORK, 0755, NAME_B, FUSE_SYMLINK, NODE_LAST, NAME_A,
               NAME_DIR);
    script_put(seed, FUSE_RENAME, NODE_WORK, NODE_WORK, NAME_B, NAME_HEAD);
    script_put(seed, FUSE_LOOKUP, NODE_WORK, NAME_GIT, FUSE_MKDIR, NODE_LAST, 0755, NAME_A);
    script_put(seed, FUSE_RENAME, NODE_LAST + 1, NODE_WORK, NAME_A, NAME_A);
}

/* More nameless files than stay open. */
static void put_crowd(struct wire_writer *seed)
{
    for (int count = 0; count < 10; count++) {
        script_put(seed, FUSE_CREATE, NODE_WORK, O_RDWR, 0644, NAME_A);
        script_put(seed, FUSE_UNLINK, NODE_WORK, NAME_A);
    }
    for (uint64_t node = NODE_LAST; node < NODE_LAST + 6; node++)
        script_put(seed, FUSE_WRITE, node, 0, 1, 0, 0);
}

/* A file that the server has closed, while the guest has it open, changes or loses its name. */
static void put_marks(struct wire_writer *seed)
{
    script_put(seed, FUSE_CREATE, NODE_WORK, O_RDWR, 0644, NAME_A);
    script_put(seed, FUSE_CREATE, NODE_WORK, O_RDWR, 0644, NAME_B, RESTORE, seed->data[0], 0);
    script_put(seed, HOST_EDITS, WORLD_APPEND, NAME_B, FUSE_READ, NODE_LAST, 0, 10);
    script_put(seed, FUSE_UNLINK, NODE_WORK, NAME_A, FUSE_READ, NODE_LAST + 1, 0, 10);
}

static void put_open_files(struct wire_writer *seed)
{
    script_put(seed, FUSE_LOOKUP, NODE_WORK, NAME_FILE, FUSE_OPEN, NODE_LAST, O_RDWR);
    script_put(seed, FUSE_LOOKUP, NODE_WORK, NAME_DIR, FUSE_LOOKUP, NODE_LAST, NAME_FILE);
    script_put(seed, FUSE_OPEN, NODE_LAST, O_WRONLY, FUSE_UNLINK, NODE_WORK, NAME_FILE);
    for (uint64_t name = NAME_A; name <= NAME_FILE; name++)
        script_put(seed, FUSE_CREATE, NODE_WORK, O_RDWR, 0644, name);
    script_put(seed, RESTORE, seed->data[0], 0);
    for (uint64_t node = NODE_LAST; node < NODE_LAST + 6; node++)
        script_put(seed, FUSE_READ, node, 0, 10);
}

static void put_host_edits(struct wire_writer *seed)
{
    script_put(seed, FUSE_LOOKUP, NODE_WORK, NAME_DIR, FUSE_LOOKUP, NODE_WORK, NAME_FILE);
    script_put(seed, HOST_EDITS, WORLD_APPEND, NAME_FILE, FUSE_OPEN, NODE_LAST, O_RDONLY);
    script_put(seed, FUSE_OPEN, NODE_LAST, O_RDONLY, HOST_EDITS, WORLD_RENAME, NAME_FILE,
               TAKE_EDITS);
    put_touch(seed, FS_TOUCH_DISPLACED_NANOSECONDS);
    script_put(seed, RESTORE, seed->data[0], 0, FUSE_MKDIR, NODE_WORK, 0755, NAME_A);
    script_put(seed, HOST_EDITS, WORLD_REMOVE, NAME_A, TAKE_EDITS);
}

/* Each claims the same offset, and the host puts each at the end. */
static void put_appends(struct wire_writer *seed)
{
    script_put(seed, FUSE_LOOKUP, NODE_WORK, NAME_FILE, FUSE_OPEN, NODE_LAST, O_RDWR);
    for (int count = 0; count < 8; count++)
        script_put(seed, FUSE_WRITE, NODE_LAST, 0, 4096, 0, O_APPEND);
}

static void put_forgeries(struct wire_writer *seed)
{
    /* The numbers are places in world.c's table. */
    script_put(seed, FORGE, 4, NODE_WORK, NAME_ENV_ALIAS, 12, 3, 1, NODE_WORK, NAME_STATE, 21, 1, 0,
               NODE_LAST + 1, NAME_OWN, 22, 1, 0, NODE_LAST + 1, NAME_FILE, 23, 1, 1);
    script_put(seed, FUSE_READ, NODE_LAST, 0, 100, FUSE_READ, NODE_LAST + 3, 0, 100);
    script_put(seed, FORGE_RECORD, NAME_FILE, 7, 5, FORGE_RECORD, NAME_ENV, 12, 0);
    script_put(seed, FUSE_LOOKUP, NODE_LAST, NAME_DOT);
}

void add_sessions(struct fuzz_seeds *seeds)
{
    static const struct {
        const char *name;
        void (*put)(struct wire_writer *seed);
        uint8_t options;
    } sessions[] = {
        {"files", put_files, 0},
        {"names", put_names, 0},
        {"root", put_root, OPTION_OTHER_SHARE},
        {"escapes", put_escapes, 0},
        {"denied", put_denied, 0},
        {"protected", put_protected, 0},
        {"moves", put_moves, 0},
        {"crowd", put_crowd, 0},
        {"marks", put_marks, 0},
        {"open-files", put_open_files, OPTION_TIGHT_LIMITS},
        {"host-edits", put_host_edits, OPTION_WATCH},
        {"appends", put_appends, OPTION_TIGHT_LIMITS},
        {"forgeries", put_forgeries, 0},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(sessions); index++) {
        for (int mode = MODE_READ_WRITE; mode <= MODE_PINNED_ALONE; mode++) {
            struct wire_writer seed = {0};
            scoped_free char *name = text_format("%s-%d", sessions[index].name, mode);
            script_put(&seed, mode | sessions[index].options);
            sessions[index].put(&seed);
            fuzz_add_written(seeds, name, &seed);
        }
    }
}
