/* The contents of files. Data moves between the guest's buffers and the file with no copy here. */
#include <fcntl.h>
#include <sys/param.h>
#include <unistd.h>

#include "devices/fs/core/budget.h"
#include "devices/fs/core/descriptor.h"
#include "devices/fs/core/edits.h"
#include "devices/fs/core/pinned.h"
#include "devices/fs/core/rebases.h"
#include "devices/fs/requests/request.h"

enum {
    COPY_LIMIT = 16 << 20, /* for one request, as all others wait for it */
    FALLOCATE_MODES = FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE,
};

static int open_file(struct fs_node *node, uint64_t handle, enum fs_access access)
{
    if (!fs_is_branch(node->tree) && (node->opens == 0 || handle != node->id))
        return -EBADF;
    int fd = fs_descriptor_get(node, access);
    if (fd >= 0 && access == FS_ACCESS_WRITE) {
        node->told = 0;
        node->version = 0;
        node->tree->unsynced = true;
        fs_edits_expect(node->parent, node->name);
    }
    return fd;
}

/* Checked after reading, since a writer changes the times before it changes the data. */
static int check_unchanged(struct fs_node *node)
{
    scoped_object struct fs_object object = {0};
    return fs_is_branch(node->tree) ? fs_descriptor_object(node, &object) : 0;
}

/* Returns 1 if it is a pinned file, and 0 if it is the host's. */
static int find_pinned(struct fs_node *node, struct fs_object *object)
{
    if (!node->tree->pinned || node->descriptor || node->type != S_IFREG)
        return 0;
    int result = fs_resolve(node, object);
    return result < 0 ? result : object->item.mode != 0;
}

int fs_read(struct fs_request *request)
{
    const struct fuse_read_in *in = &request->in.read;
    /* A short reply would be taken for the end of the file. */
    if (in->size > FS_TRANSFER_LIMIT || in->size > request->output->size || in->offset > INT64_MAX)
        return -EINVAL;
    scoped_object struct fs_object object = {0};
    int pinned = find_pinned(request->node, &object);
    int fd = pinned ?: open_file(request->node, in->fh, FS_ACCESS_READ);
    if (fd < 0)
        return fd;

    if (request->screened) {
        size_t offset = MIN(in->offset, request->screened->size);
        vectors_write(request->output, request->screened->data + offset,
                      MIN(in->size, request->screened->size - offset));
        return check_unchanged(request->node);
    }
    if (fs_rebases_concern(request->node))
        return fs_rebases_read(request->node, fd, in->offset, in->size, request->output);

    struct iovec parts[FS_VECTOR_LIMIT];
    struct vectors data = vectors_front(request->output, in->size, parts);
    int size = pinned ? fs_pinned_read(request->node->tree, &object.item, in->offset, &data)
                      : fs_host_result(preadv(fd, data.parts, (int)data.count, (off_t)in->offset));
    if (size < 0)
        return size;
    vectors_skip(request->output, size);
    return pinned ? 0 : check_unchanged(request->node);
}

static int write_options(const struct fuse_write_in *in)
{
    if (in->write_flags & FUSE_WRITE_CACHE)
        return 0;
    /* The guest's idea of where the file ends is wrong if the host has appended too. */
    return (in->flags & O_APPEND ? RWF_APPEND : 0) | (in->flags & O_DSYNC ? RWF_DSYNC : 0) |
           ((in->flags & O_SYNC) == O_SYNC ? RWF_SYNC : 0);
}

/* An append lands at the end of the file, whatever offset it claims. */
static int pay_for_write(struct fs_node *node, int fd, const struct fuse_write_in *in)
{
    if (!(write_options(in) & RWF_APPEND))
        return fs_budget_take_range(node, in->offset, in->size);
    struct stat status;
    return fstat(fd, &status) < 0 ? -errno : fs_budget_take_range(node, status.st_size, in->size);
}

static int write_rebase(struct fs_request *request, int fd)
{
    const struct fuse_write_in *in = &request->in.write;
    struct fuse_write_out out = {.size = in->size};
    int result = fs_rebases_write(request->node, fd, in->offset, write_options(in) & RWF_APPEND,
                                  in->size, request->input);
    return result < 0 ? result : fs_request_reply(request, &out, sizeof out);
}

int fs_write(struct fs_request *request)
{
    const struct fuse_write_in *in = &request->in.write;
    if (in->size > FS_TRANSFER_LIMIT || in->size > request->input->size || in->offset > INT64_MAX)
        return -EINVAL;
    int fd = open_file(request->node, in->fh, FS_ACCESS_WRITE);
    if (fd < 0)
        return fd;
    if (fs_rebases_concern(request->node))
        return write_rebase(request, fd);
    int result = pay_for_write(request->node, fd, in);
    if (result < 0)
        return result;
    struct iovec parts[FS_VECTOR_LIMIT];
    struct vectors data = vectors_front(request->input, in->size, parts);
    struct fuse_write_out out = {0};
    /* The guest takes a short write of a cached page for a whole one, so go on to the error. */
    while (data.size > 0) {
        ssize_t size = pwritev2(fd, data.parts, (int)data.count, (off_t)(in->offset + out.size),
                                write_options(in));
        if (size < 0 && (out.size == 0 || (in->write_flags & FUSE_WRITE_CACHE)))
            return -errno;
        if (size <= 0)
            break;
        out.size += size;
        vectors_skip(&data, size);
    }
    return fs_request_reply(request, &out, sizeof out);
}

int fs_fsync(struct fs_request *request)
{
    if (request->node->tree->mode != FS_SHARE_READ_WRITE)
        return 0;
    int fd = open_file(request->node, request->in.fsync.fh, FS_ACCESS_READ);
    if (fd < 0)
        return fd;
    bool data_only = request->in.fsync.fsync_flags & FUSE_FSYNC_FDATASYNC;
    return fs_host_result(data_only ? fdatasync(fd) : fsync(fd));
}

int fs_syncfs(struct fs_request *request)
{
    for (size_t i = 0; i < request->server->tree_count; i++) {
        struct fs_tree *tree = &request->server->trees[i];
        if (tree->unsynced && syncfs(tree->root_fd) < 0)
            return -errno;
        tree->unsynced = false;
    }
    return 0;
}

int fs_fallocate(struct fs_request *request)
{
    const struct fuse_fallocate_in *in = &request->in.fallocate;
    if (in->mode & ~FALLOCATE_MODES)
        return -EOPNOTSUPP;
    int fd = open_file(request->node, in->fh, FS_ACCESS_WRITE);
    if (fd < 0)
        return fd;
    int result = in->mode & FALLOC_FL_PUNCH_HOLE
                     ? 0
                     : fs_budget_take_range(request->node, in->offset, in->length);
    if (result < 0)
        return result;
    return fs_host_result(fallocate(fd, (int)in->mode, (off_t)in->offset, (off_t)in->length));
}

static int seek_on_host(struct fs_node *node, const struct fuse_lseek_in *in, uint64_t *offset)
{
    int fd = open_file(node, in->fh, FS_ACCESS_READ);
    if (fd < 0)
        return fd;
    off_t found = lseek(fd, (off_t)in->offset, (int)in->whence);
    int result = found < 0 ? -errno : 0;
    *offset = found;
    /* The overlay's copy-up skips what this calls a hole. */
    return check_unchanged(node) < 0 ? -ESTALE : result;
}

int fs_lseek(struct fs_request *request)
{
    const struct fuse_lseek_in *in = &request->in.lseek;
    if (in->whence != SEEK_DATA && in->whence != SEEK_HOLE)
        return -EINVAL;

    scoped_object struct fs_object object = {0};
    struct fuse_lseek_out out = {.offset = in->offset};
    int result = find_pinned(request->node, &object);
    if (result > 0)
        result = fs_pinned_seek(request->node->tree, &object.item, (int)in->whence, &out.offset);
    else if (result == 0)
        result = seek_on_host(request->node, in, &out.offset);
    return result < 0 ? result : fs_request_reply(request, &out, sizeof out);
}

int fs_copy_file_range(struct fs_request *request)
{
    const struct fuse_copy_file_range_in *in = &request->in.copy;
    struct fs_node *target = NULL;
    int result = fs_request_other_node(request, in->nodeid_out, &target);
    if (result < 0)
        return result;
    /* The guest then reads and writes instead. */
    if (fs_rebases_concern(request->node) || fs_rebases_concern(target))
        return -EXDEV;
    /* The target first: were it also the source, gaining write access would close the other. */
    int target_fd = open_file(target, in->fh_out, FS_ACCESS_WRITE);
    int source_fd = target_fd < 0 ? target_fd : open_file(request->node, in->fh_in, FS_ACCESS_READ);
    if (source_fd < 0)
        return source_fd;
    /* Callers ask for far more than there is. */
    struct stat source;
    if (fstat(source_fd, &source) < 0)
        return -errno;
    uint64_t size =
        MIN(MIN(in->len, COPY_LIMIT), source.st_size - MIN(in->off_in, (uint64_t)source.st_size));
    result = fs_budget_take_range(target, in->off_out, size);
    if (result < 0)
        return result;
    off_t source_offset = (off_t)in->off_in;
    off_t target_offset = (off_t)in->off_out;
    result = fs_host_result(
        copy_file_range(source_fd, &source_offset, target_fd, &target_offset, size, 0));
    struct fuse_write_out out = {.size = result};
    return result < 0 ? result : fs_request_reply(request, &out, sizeof out);
}
