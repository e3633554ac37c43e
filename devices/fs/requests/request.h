/* One request, and the handlers that server.c dispatches it to. */
#pragma once

#include <linux/fuse.h>

#include "devices/fs/core/session.h"

/* The fixed part of a request, copied out of the guest's reach. */
union fs_arguments {
    struct fuse_init_in init;
    struct fuse_forget_in forget;
    struct fuse_batch_forget_in batch_forget;
    struct fuse_setattr_in setattr;
    struct fuse_mknod_in mknod;
    struct fuse_mkdir_in mkdir;
    struct fuse_rename2_in rename; /* starts like fuse_rename_in, which leaves the flags 0 */
    struct fuse_link_in link;
    struct fuse_open_in open;
    struct fuse_create_in create;
    struct fuse_read_in read;
    struct fuse_write_in write;
    struct fuse_release_in release;
    struct fuse_fsync_in fsync;
    struct fuse_fallocate_in fallocate;
    struct fuse_lseek_in lseek;
    struct fuse_copy_file_range_in copy;
    struct fuse_setxattr_in setxattr;
    struct fuse_getxattr_in getxattr;
};

struct fs_request {
    struct fs_server *server;
    struct fuse_in_header header;
    union fs_arguments in;
    struct fs_node *node;               /* NULL for the synthetic root */
    struct vectors *input;              /* what follows the fixed part */
    struct vectors *output;             /* has room for the fixed part of the reply */
    const struct wire_writer *screened; /* if not NULL, what to read in place of the node's file */
};

/* Takes one string from the input. */
int fs_request_text(struct fs_request *request, char *text, size_t capacity);
/* Adds to the reply. */
int fs_request_reply(struct fs_request *request, const void *bytes, size_t size);
/* Adds fs_entry_describe's account of the node. */
int fs_request_reply_entry(struct fs_request *request, struct fs_node *node,
                           const struct stat *status);
/* A second node that the request names, which must be in the same share as its first. */
int fs_request_other_node(const struct fs_request *request, uint64_t id, struct fs_node **node);
/*
 * Whether to answer ENOSYS, which stops the guest from sending this call ever again. That is done
 * with calls that a branch has no use for, if no live share needs them.
 */
bool fs_request_decline(struct fs_request *request);
/* Whether it is the kind of SETATTR that touch.h describes. */
bool fs_request_is_touch(const struct fs_request *request);

/* Each returns 0 or a negative errno; in the latter case its reply is discarded. */
typedef int fs_handler(struct fs_request *request);

/* root.c */
fs_handler fs_root_lookup, fs_root_getattr, fs_root_setattr, fs_root_opendir, fs_root_readdir;
/* lookup.c */
fs_handler fs_lookup, fs_forget, fs_batch_forget, fs_readlink;
/* attributes.c */
fs_handler fs_getattr, fs_setattr, fs_statfs;
/* xattr.c */
fs_handler fs_getxattr, fs_listxattr, fs_setxattr, fs_removexattr;
/* names.c */
fs_handler fs_create, fs_mknod, fs_mkdir, fs_symlink, fs_link, fs_remove, fs_rename;
/* open.c */
fs_handler fs_open, fs_release;
/* data.c */
fs_handler fs_read, fs_write, fs_fsync, fs_syncfs, fs_fallocate, fs_lseek, fs_copy_file_range;
/* directory.c */
fs_handler fs_opendir, fs_readdir, fs_releasedir, fs_fsyncdir;

/* screening.c: runs a handler, unless that would show or change a credential. */
int fs_screening_run(struct fs_request *request, fs_handler *handler);

/* open.c: counts one more open of the node, and adds fuse_open_out to the reply. */
int fs_open_reply(struct fs_request *request, struct fs_node *node, uint32_t open_flags,
                  bool keep_cache);

/* directory.c */
void fs_cursors_clear(struct fs_server *server);
bool fs_listing_has_room(const struct fs_request *request, size_t used, const char *name);
/* Adds an entry, of which plain READDIR uses the inode number and type. Returns its size. */
size_t fs_listing_add(struct fs_request *request, const char *name, uint64_t next_offset,
                      const struct fuse_entry_out *entry);
