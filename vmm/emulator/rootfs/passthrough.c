#include "vmm/emulator/rootfs/passthrough.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/fsuid.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"

enum {
    PROTOCOL_MINOR = 34,
    MOST_PAGES = 256,
    OPEN_FLAGS = O_ACCMODE | O_TRUNC | O_SYNC,
};

struct request {
    struct passthrough *server;
    struct fuse_in_header header;
    int node;
    union {
        struct fuse_init_in init;
        struct fuse_forget_in forget;
        struct fuse_setattr_in setattr;
        struct fuse_mknod_in mknod;
        struct fuse_mkdir_in mkdir;
        struct fuse_rename2_in rename;
        struct fuse_link_in link;
        struct fuse_open_in open;
        struct fuse_create_in create;
        struct fuse_read_in read;
        struct fuse_write_in write;
        struct fuse_release_in release;
        struct fuse_fsync_in fsync;
        struct fuse_lk_in lock;
        struct fuse_fallocate_in fallocate;
        struct fuse_lseek_in seek;
        struct fuse_copy_file_range_in copy;
        struct fuse_setxattr_in setxattr;
        struct fuse_getxattr_in getxattr;
    } in;
    const char *name, *after_name; /* which is a second name, or an attribute's value */
    struct vectors *input, *output;
};

/* An O_PATH descriptor has to be reached by its path for most calls. */
static const char *path_of(int fd, char buffer[static 32])
{
    snprintf(buffer, 32, "/proc/self/fd/%d", fd);
    return buffer;
}
#define PATH_OF(fd) path_of(fd, (char[32]){0})

/* Each handler returns false with errno set, or true after it has written its reply, if any. */

static bool reply(struct request *request, const void *bytes, size_t size)
{
    errno = ERANGE;
    return vectors_write(request->output, bytes, size);
}

static bool serve_init(struct request *request)
{
    const uint32_t wanted = FUSE_ASYNC_READ | FUSE_ATOMIC_O_TRUNC | FUSE_BIG_WRITES |
                            FUSE_FLOCK_LOCKS | FUSE_AUTO_INVAL_DATA | FUSE_ASYNC_DIO |
                            FUSE_PARALLEL_DIROPS | FUSE_MAX_PAGES | FUSE_SUBMOUNTS;
    const struct fuse_init_out out = {
        .major = FUSE_KERNEL_VERSION,
        .minor = PROTOCOL_MINOR,
        .max_readahead = request->in.init.max_readahead,
        .flags = request->in.init.flags & wanted,
        .max_write = MOST_PAGES * GUEST_PAGE_SIZE,
        .time_gran = 1,
        .max_pages = MOST_PAGES,
    };
    return reply(request, &out, sizeof out);
}

static bool reply_entry(struct request *request, int fd)
{
    struct fuse_entry_out out;
    return nodes_enter(&request->server->nodes, request->node, fd, &out) &&
           reply(request, &out, sizeof out);
}

static bool serve_lookup(struct request *request)
{
    return reply_entry(request, openat(request->node, request->name, O_PATH | O_NOFOLLOW));
}

static bool serve_forget(struct request *request)
{
    nodes_forget(&request->server->nodes, request->header.nodeid, request->in.forget.nlookup);
    return true;
}

static bool serve_getattr(struct request *request)
{
    struct fuse_attr_out out = {0};
    return nodes_describe(&request->server->nodes, request->node, &out.attr) &&
           reply(request, &out, sizeof out);
}

static struct timespec chosen_time(bool is_set, bool is_now, uint64_t seconds, uint32_t nanoseconds)
{
    if (!is_set || is_now)
        return (struct timespec){.tv_nsec = is_set ? UTIME_NOW : UTIME_OMIT};
    return (struct timespec){.tv_sec = (time_t)seconds, .tv_nsec = nanoseconds};
}

static bool change_owner(struct request *request)
{
    const struct fuse_setattr_in *in = &request->in.setattr;
    const struct nodes *nodes = &request->server->nodes;
    uid_t user = in->uid == 0 ? nodes->user : in->uid;
    gid_t group = in->gid == 0 && nodes->user != 0 ? nodes->group : in->gid;
    return fchownat(request->node, "", in->valid & FATTR_UID ? user : (uid_t)-1,
                    in->valid & FATTR_GID ? group : (gid_t)-1, AT_EMPTY_PATH) == 0;
}

static bool serve_setattr(struct request *request)
{
    const struct fuse_setattr_in *in = &request->in.setattr;
    const char *path = PATH_OF(request->node);
    const struct timespec times[] = {
        chosen_time(in->valid & FATTR_ATIME, in->valid & FATTR_ATIME_NOW, in->atime, in->atimensec),
        chosen_time(in->valid & FATTR_MTIME, in->valid & FATTR_MTIME_NOW, in->mtime, in->mtimensec),
    };
    if ((in->valid & (FATTR_UID | FATTR_GID)) && !change_owner(request))
        return false;
    if ((in->valid & FATTR_MODE) && chmod(path, in->mode) < 0)
        return false;
    if ((in->valid & FATTR_SIZE) && (in->valid & FATTR_FH ? ftruncate((int)in->fh, (off_t)in->size)
                                                          : truncate(path, (off_t)in->size)) < 0)
        return false;
    return utimensat(request->node, "", times, AT_EMPTY_PATH) == 0 && serve_getattr(request);
}

static bool serve_readlink(struct request *request)
{
    char target[PATH_MAX];
    ssize_t length = readlinkat(request->node, "", target, sizeof target);
    return length >= 0 && reply(request, target, length);
}

static bool serve_symlink(struct request *request)
{
    return symlinkat(request->after_name, request->node, request->name) == 0 &&
           serve_lookup(request);
}

static bool serve_mknod(struct request *request)
{
    const struct fuse_mknod_in *in = &request->in.mknod;
    return mknodat(request->node, request->name, in->mode, in->rdev) == 0 && serve_lookup(request);
}

static bool serve_mkdir(struct request *request)
{
    return mkdirat(request->node, request->name, request->in.mkdir.mode) == 0 &&
           serve_lookup(request);
}

static bool serve_remove(struct request *request)
{
    int flags = request->header.opcode == FUSE_RMDIR ? AT_REMOVEDIR : 0;
    return unlinkat(request->node, request->name, flags) == 0;
}

static bool serve_rename(struct request *request)
{
    const struct fuse_rename2_in *in = &request->in.rename;
    int target = nodes_descriptor(&request->server->nodes, in->newdir);
    return target >= 0 &&
           renameat2(request->node, request->name, target, request->after_name, in->flags) == 0;
}

static bool serve_link(struct request *request)
{
    int old = nodes_descriptor(&request->server->nodes, request->in.link.oldnodeid);
    return old >= 0 &&
           linkat(AT_FDCWD, PATH_OF(old), request->node, request->name, AT_SYMLINK_FOLLOW) == 0 &&
           serve_lookup(request);
}

/* A file's handle is its descriptor. */
static bool reply_handle(struct request *request, int fd)
{
    const struct fuse_open_out out = {
        .fh = fd,
        .open_flags = request->server->keeps_contents ? FOPEN_KEEP_CACHE : 0,
    };
    return fd >= 0 && reply(request, &out, sizeof out);
}

static bool serve_open(struct request *request)
{
    int flags = (int)request->in.open.flags & OPEN_FLAGS;
    return reply_handle(request, open(PATH_OF(request->node), flags));
}

static bool serve_create(struct request *request)
{
    const struct fuse_create_in *in = &request->in.create;
    int flags = ((int)in->flags & (OPEN_FLAGS | O_EXCL)) | O_CREAT | O_NOFOLLOW;
    scoped_fd int fd = openat(request->node, request->name, flags, in->mode);
    return fd >= 0 && reply_entry(request, open(PATH_OF(fd), O_PATH)) &&
           reply_handle(request, take_fd(&fd));
}

static bool serve_release(struct request *request)
{
    return close((int)request->in.release.fh) == 0;
}

static bool serve_read(struct request *request)
{
    const struct fuse_read_in *in = &request->in.read;
    struct vectors *output = request->output;
    ssize_t size = preadv((int)in->fh, output->parts, (int)output->count, (off_t)in->offset);
    return size >= 0 && vectors_skip(output, size);
}

static bool reply_written(struct request *request, ssize_t size)
{
    const struct fuse_write_out out = {.size = size};
    return size >= 0 && reply(request, &out, sizeof out);
}

/* Only this machine knows where the end of a file is, if it appends to the file too. */
static bool serve_write(struct request *request)
{
    const struct fuse_write_in *in = &request->in.write;
    const struct vectors *input = request->input;
    int flags = (in->flags & O_APPEND) && !(in->write_flags & FUSE_WRITE_CACHE) ? RWF_APPEND : 0;
    return reply_written(
        request, pwritev2((int)in->fh, input->parts, (int)input->count, (off_t)in->offset, flags));
}

static bool serve_copy(struct request *request)
{
    const struct fuse_copy_file_range_in *in = &request->in.copy;
    off_t from = (off_t)in->off_in, to = (off_t)in->off_out;
    return reply_written(request,
                         copy_file_range((int)in->fh_in, &from, (int)in->fh_out, &to, in->len, 0));
}

static bool serve_fallocate(struct request *request)
{
    const struct fuse_fallocate_in *in = &request->in.fallocate;
    return fallocate((int)in->fh, (int)in->mode, (off_t)in->offset, (off_t)in->length) == 0;
}

static bool serve_seek(struct request *request)
{
    const struct fuse_lseek_in *in = &request->in.seek;
    off_t offset = lseek((int)in->fh, (off_t)in->offset, (int)in->whence);
    const struct fuse_lseek_out out = {.offset = offset};
    return offset >= 0 && reply(request, &out, sizeof out);
}

static bool serve_fsync(struct request *request)
{
    const struct fuse_fsync_in *in = &request->in.fsync;
    return (in->fsync_flags & FUSE_FSYNC_FDATASYNC ? fdatasync : fsync)((int)in->fh) == 0;
}

static bool serve_syncfs(struct request *request)
{
    scoped_fd int fd = open(PATH_OF(request->node), O_RDONLY);
    return fd >= 0 && syncfs(fd) == 0;
}

/* Waiting would stop the server, and with it whoever is to release the lock. */
static bool serve_flock(struct request *request)
{
    const struct fuse_lk_in *in = &request->in.lock;
    if (in->lk.type == F_UNLCK)
        return flock((int)in->fh, LOCK_UN) == 0;
    errno = EOPNOTSUPP;
    return request->header.opcode == FUSE_SETLK &&
           flock((int)in->fh, (in->lk.type == F_RDLCK ? LOCK_SH : LOCK_EX) | LOCK_NB) == 0;
}

static bool serve_readdir(struct request *request)
{
    const struct fuse_read_in *in = &request->in.read;
    _Alignas(struct dirent64) char listing[GUEST_PAGE_SIZE];
    if (lseek((int)in->fh, (off_t)in->offset, SEEK_SET) < 0)
        return false;
    ssize_t size = getdents64((int)in->fh, listing, sizeof listing);
    for (ssize_t at = 0; at < size;) {
        const struct dirent64 *entry = (const struct dirent64 *)(listing + at);
        const char *name = listing + at + offsetof(struct dirent64, d_name);
        const struct fuse_dirent out = {.ino = entry->d_ino,
                                        .off = entry->d_off,
                                        .namelen = strlen(name),
                                        .type = entry->d_type};
        if (FUSE_DIRENT_SIZE(&out) > request->output->size)
            break;
        vectors_write(request->output, &out, FUSE_NAME_OFFSET);
        vectors_write(request->output, name, out.namelen);
        vectors_zero(request->output, FUSE_DIRENT_SIZE(&out) - FUSE_NAME_OFFSET - out.namelen);
        at += entry->d_reclen;
    }
    return size >= 0;
}

static bool serve_statfs(struct request *request)
{
    struct statfs space;
    if (fstatfs(request->node, &space) < 0)
        return false;
    const struct fuse_kstatfs out = {
        .blocks = space.f_blocks,
        .bfree = space.f_bfree,
        .bavail = space.f_bavail,
        .files = space.f_files,
        .ffree = space.f_ffree,
        .bsize = space.f_bsize,
        .namelen = space.f_namelen,
        .frsize = space.f_frsize,
    };
    return reply(request, &out, sizeof out);
}

static bool serve_setxattr(struct request *request)
{
    const struct fuse_setxattr_in *in = &request->in.setxattr;
    return setxattr(PATH_OF(request->node), request->name, request->after_name, in->size,
                    (int)in->flags) == 0;
}

/* A size of 0 asks how much room the answer needs. */
static bool serve_read_xattr(struct request *request)
{
    static char value[XATTR_SIZE_MAX];
    const char *path = PATH_OF(request->node);
    size_t room = MIN(request->in.getxattr.size, sizeof value);
    ssize_t size = request->header.opcode == FUSE_LISTXATTR
                       ? listxattr(path, value, room)
                       : getxattr(path, request->name, value, room);
    const struct fuse_getxattr_out out = {.size = size};
    return size >= 0 && (room ? reply(request, value, size) : reply(request, &out, sizeof out));
}

static bool serve_removexattr(struct request *request)
{
    return removexattr(PATH_OF(request->node), request->name) == 0;
}

static const struct operation {
    bool (*serve)(struct request *request);
    size_t size;  /* of the part of the request that comes before any name or data */
    bool creates; /* a file, which has to belong to the caller */
} operations[] = {
    [FUSE_INIT] = {serve_init, offsetof(struct fuse_init_in, flags) + sizeof(uint32_t), false},
    [FUSE_LOOKUP] = {serve_lookup, 0, false},
    [FUSE_FORGET] = {serve_forget, sizeof(struct fuse_forget_in), false},
    [FUSE_GETATTR] = {serve_getattr, 0, false},
    [FUSE_SETATTR] = {serve_setattr, sizeof(struct fuse_setattr_in), false},
    [FUSE_READLINK] = {serve_readlink, 0, false},
    [FUSE_SYMLINK] = {serve_symlink, 0, true},
    [FUSE_MKNOD] = {serve_mknod, sizeof(struct fuse_mknod_in), true},
    [FUSE_MKDIR] = {serve_mkdir, sizeof(struct fuse_mkdir_in), true},
    [FUSE_CREATE] = {serve_create, sizeof(struct fuse_create_in), true},
    [FUSE_UNLINK] = {serve_remove, 0, false},
    [FUSE_RMDIR] = {serve_remove, 0, false},
    [FUSE_RENAME] = {serve_rename, sizeof(struct fuse_rename_in), false},
    [FUSE_RENAME2] = {serve_rename, sizeof(struct fuse_rename2_in), false},
    [FUSE_LINK] = {serve_link, sizeof(struct fuse_link_in), false},
    [FUSE_OPEN] = {serve_open, sizeof(struct fuse_open_in), false},
    [FUSE_OPENDIR] = {serve_open, sizeof(struct fuse_open_in), false},
    [FUSE_RELEASE] = {serve_release, sizeof(struct fuse_release_in), false},
    [FUSE_RELEASEDIR] = {serve_release, sizeof(struct fuse_release_in), false},
    [FUSE_READ] = {serve_read, sizeof(struct fuse_read_in), false},
    [FUSE_READDIR] = {serve_readdir, sizeof(struct fuse_read_in), false},
    [FUSE_WRITE] = {serve_write, sizeof(struct fuse_write_in), false},
    [FUSE_COPY_FILE_RANGE] = {serve_copy, sizeof(struct fuse_copy_file_range_in), false},
    [FUSE_FALLOCATE] = {serve_fallocate, sizeof(struct fuse_fallocate_in), false},
    [FUSE_LSEEK] = {serve_seek, sizeof(struct fuse_lseek_in), false},
    [FUSE_FSYNC] = {serve_fsync, sizeof(struct fuse_fsync_in), false},
    [FUSE_FSYNCDIR] = {serve_fsync, sizeof(struct fuse_fsync_in), false},
    [FUSE_SYNCFS] = {serve_syncfs, 0, false},
    [FUSE_SETLK] = {serve_flock, sizeof(struct fuse_lk_in), false},
    [FUSE_SETLKW] = {serve_flock, sizeof(struct fuse_lk_in), false},
    [FUSE_STATFS] = {serve_statfs, 0, false},
    [FUSE_SETXATTR] = {serve_setxattr, FUSE_COMPAT_SETXATTR_IN_SIZE, false},
    [FUSE_GETXATTR] = {serve_read_xattr, sizeof(struct fuse_getxattr_in), false},
    [FUSE_LISTXATTR] = {serve_read_xattr, sizeof(struct fuse_getxattr_in), false},
    [FUSE_REMOVEXATTR] = {serve_removexattr, 0, false},
};

static bool read_names(struct request *request)
{
    /* The longest request sets an extended attribute. */
    static char names[XATTR_NAME_MAX + 1 + XATTR_SIZE_MAX + 2];
    size_t size = request->input->size;
    if (size > sizeof names - 2 || !vectors_read(request->input, names, size))
        return false;
    names[size] = names[size + 1] = '\0';
    request->name = names;
    request->after_name = names + strlen(names) + 1;
    return true;
}

/* Returns errno, or 0. */
static int dispatch(struct request *request)
{
    const struct fuse_in_header *header = &request->header;
    const struct nodes *nodes = &request->server->nodes;
    if (header->opcode >= ARRAY_LENGTH(operations) || !operations[header->opcode].serve)
        return ENOSYS;
    const struct operation *operation = &operations[header->opcode];
    if (!vectors_read(request->input, &request->in, operation->size) ||
        (header->opcode != FUSE_WRITE && !read_names(request)))
        return EINVAL;
    request->node = nodes_descriptor(nodes, header->nodeid);
    if (request->node < 0 && header->opcode != FUSE_INIT)
        return ESTALE;
    bool as_caller = operation->creates && nodes->user == 0;
    if (as_caller) {
        setfsgid(header->gid);
        setfsuid(header->uid);
    }
    int result = operation->serve(request) ? 0 : errno;
    if (as_caller) {
        setfsuid(nodes->user);
        setfsgid(nodes->group);
    }
    return result;
}

uint32_t passthrough_serve(struct passthrough *server, struct virtqueue_chain *chain)
{
    static struct iovec parts[VIRTQUEUE_PART_LIMIT];
    struct request request = {
        .server = server, .input = &chain->readable, .output = &chain->writable};
    if (!vectors_read(request.input, &request.header, sizeof request.header))
        return 0;
    struct fuse_out_header out = {.unique = request.header.unique};
    const size_t room = request.output->size;
    struct vectors front = vectors_front(request.output, sizeof out, parts);
    vectors_skip(request.output, sizeof out);
    out.error = -dispatch(&request);
    out.len = out.error ? sizeof out : room - request.output->size;
    /* A FORGET has no room for a reply. */
    return vectors_write(&front, &out, sizeof out) ? out.len : 0;
}
