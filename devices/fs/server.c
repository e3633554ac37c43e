/* The server's lifetime, and the checks that every request passes before its handler runs. */
#include "devices/fs/server.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "devices/fs/core/claims.h"
#include "devices/fs/core/descriptor.h"
#include "devices/fs/core/entry.h"
#include "devices/fs/core/errand_state.h"
#include "devices/fs/core/leases.h"
#include "devices/fs/core/node.h"
#include "devices/fs/core/recorder.h"
#include "devices/fs/requests/request.h"
#include "devices/fs/shares.h"

enum {
    OLDEST_MINOR_VERSION = 31, /* the first with virtio-fs */
    OUR_MINOR_VERSION = 38,
    /*
     * Left out: locks, which so stay within the guest and never block us; and the write-back
     * cache, with which the guest would ignore the sizes and times that the host reports.
     */
    WANTED_FEATURES = FUSE_ASYNC_READ | FUSE_ATOMIC_O_TRUNC | FUSE_EXPORT_SUPPORT |
                      FUSE_BIG_WRITES | FUSE_AUTO_INVAL_DATA | FUSE_DO_READDIRPLUS |
                      FUSE_ASYNC_DIO | FUSE_PARALLEL_DIROPS | FUSE_MAX_PAGES | FUSE_CACHE_SYMLINKS |
                      FUSE_HANDLE_KILLPRIV_V2 | FUSE_INIT_EXT,
    DIRECT_IO_ALLOW_MMAP = 1 << 4, /* in flags2; newer than some <linux/fuse.h> */
    BACKGROUND_REQUESTS = 64,
    SMALLEST_PAGE = 4096,
    DEFAULT_CACHE_MILLISECONDS = 1000,
    DEFAULT_NODE_LIMIT = 1 << 20,
};

struct fs_server *fs_server_create(const struct fs_server_config *config, struct error *error)
{
    scoped(fs_server_cleanup) struct fs_server *server = allocate(1, sizeof *server);
    fs_claims_open(server, config->claims_path);
    server->listener = config->listener;
    server->budget.limit = config->write_limit;
    server->live_cache_milliseconds = config->live_cache_milliseconds ?: DEFAULT_CACHE_MILLISECONDS;
    server->nodes.limit = config->node_limit ?: DEFAULT_NODE_LIMIT;
    server->proc_fd = open("/proc/self/fd", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (server->proc_fd < 0) {
        error_set_errno(error, "cannot open /proc/self/fd");
        error_append(error, "; mount /proc");
        return NULL;
    }
    if (!fs_shares_open(server, config, error))
        return NULL;
    fs_descriptors_start(server);
    fs_edits_start(server);
    fs_nodes_start(server);
    fs_leases_start(server);
    return take_pointer(&server);
}

void fs_server_destroy(struct fs_server *server)
{
    fs_cursors_clear(server);
    fs_leases_clear(server);
    fs_nodes_clear(server);
    fs_edits_stop(server);
    fs_shares_close(server);
    close_fd(&server->proc_fd);
    fs_claims_close(server);
    free(server);
}

void fs_server_reset(struct fs_server *server)
{
    fs_cursors_clear(server);
    fs_leases_clear(server);
    fs_nodes_clear(server);
    fs_nodes_start(server);
    memset(server->retries, 0, sizeof server->retries);
    server->walk = (struct fs_walk){0};
    server->errands.proven = false;
    server->errands.failures = 0;
    server->initialized = false;
    server->maps_uncached = false;
    server->calls_declined = false;
    server->owner = 0;
    server->group = 0;
}

static int start_session(struct fs_request *request)
{
    const struct fuse_init_in *in = &request->in.init;
    if (in->major != FUSE_KERNEL_VERSION || in->minor < OLDEST_MINOR_VERSION)
        return -EPROTO;
    uint32_t flags2 = 0;
    if ((in->flags & FUSE_INIT_EXT) && !vectors_read(request->input, &flags2, sizeof flags2))
        return -EINVAL;
    fs_server_reset(request->server);
    request->server->initialized = true;
    request->server->maps_uncached = flags2 & DIRECT_IO_ALLOW_MMAP;
    struct fuse_init_out out = {
        .major = FUSE_KERNEL_VERSION,
        .minor = MIN(in->minor, OUR_MINOR_VERSION),
        .max_readahead = in->max_readahead,
        .flags = in->flags & WANTED_FEATURES,
        .flags2 = flags2 & DIRECT_IO_ALLOW_MMAP,
        .max_background = BACKGROUND_REQUESTS,
        .congestion_threshold = BACKGROUND_REQUESTS * 3 / 4,
        .max_write = FS_TRANSFER_LIMIT,
        .time_gran = 1,
        .max_pages = FS_TRANSFER_LIMIT / SMALLEST_PAGE,
    };
    return fs_request_reply(request, &out, sizeof out);
}

static int end_session(struct fs_request *request)
{
    fs_server_reset(request->server);
    return 0;
}

struct operation {
    fs_handler *in_share;
    fs_handler *at_root;      /* NULL: the synthetic root refuses it */
    fs_handler *nodeless;     /* instead of those two, where the node need not exist */
    size_t in_size, out_size; /* of the fixed parts */
    bool unanswered;
};

#define IN(name) .in_size = sizeof(struct fuse_##name##_in)
#define OUT(name) .out_size = sizeof(struct fuse_##name##_out)

/* The guest stops sending what is missing here, FLUSH among it, after the first ENOSYS. */
static const struct operation operations[] = {
    [FUSE_INIT] = {.nodeless = start_session, .in_size = 4 * sizeof(uint32_t), OUT(init)},
    [FUSE_DESTROY] = {.nodeless = end_session},
    [FUSE_FORGET] = {.nodeless = fs_forget, IN(forget), .unanswered = true},
    [FUSE_BATCH_FORGET] = {.nodeless = fs_batch_forget, IN(batch_forget), .unanswered = true},
    [FUSE_RELEASE] = {.nodeless = fs_release, IN(release)},
    [FUSE_RELEASEDIR] = {.nodeless = fs_releasedir},
    [FUSE_SYNCFS] = {.nodeless = fs_syncfs},
    [FUSE_LOOKUP] = {fs_lookup, fs_root_lookup, OUT(entry)},
    [FUSE_GETATTR] = {fs_getattr, fs_root_getattr, OUT(attr)},
    [FUSE_SETATTR] = {fs_setattr, fs_root_setattr, IN(setattr), OUT(attr)},
    [FUSE_STATFS] = {fs_statfs, fs_statfs, OUT(statfs)},
    [FUSE_OPENDIR] = {fs_opendir, fs_root_opendir, OUT(open)},
    [FUSE_READDIR] = {fs_readdir, fs_root_readdir, IN(read)},
    [FUSE_READDIRPLUS] = {fs_readdir, fs_root_readdir, IN(read)},
    [FUSE_FSYNCDIR] = {fs_fsyncdir, fs_fsyncdir, IN(fsync)},
    [FUSE_GETXATTR] = {fs_getxattr, fs_getxattr, IN(getxattr)},
    [FUSE_LISTXATTR] = {fs_listxattr, fs_listxattr, IN(getxattr)},
    [FUSE_SETXATTR] = {fs_setxattr, .in_size = FUSE_COMPAT_SETXATTR_IN_SIZE},
    [FUSE_REMOVEXATTR] = {.in_share = fs_removexattr},
    [FUSE_READLINK] = {.in_share = fs_readlink},
    [FUSE_CREATE] = {fs_create, IN(create), OUT(entry) + sizeof(struct fuse_open_out)},
    [FUSE_MKNOD] = {fs_mknod, IN(mknod), OUT(entry)},
    [FUSE_MKDIR] = {fs_mkdir, IN(mkdir), OUT(entry)},
    [FUSE_SYMLINK] = {fs_symlink, OUT(entry)},
    [FUSE_LINK] = {fs_link, IN(link), OUT(entry)},
    [FUSE_UNLINK] = {.in_share = fs_remove},
    [FUSE_RMDIR] = {.in_share = fs_remove},
    [FUSE_RENAME] = {fs_rename, IN(rename)},
    [FUSE_RENAME2] = {fs_rename, IN(rename2)},
    [FUSE_OPEN] = {fs_open, IN(open), OUT(open)},
    [FUSE_READ] = {fs_read, IN(read)},
    [FUSE_WRITE] = {fs_write, IN(write), OUT(write)},
    [FUSE_FSYNC] = {fs_fsync, IN(fsync)},
    [FUSE_FALLOCATE] = {fs_fallocate, IN(fallocate)},
    [FUSE_LSEEK] = {fs_lseek, IN(lseek), OUT(lseek)},
    [FUSE_COPY_FILE_RANGE] = {fs_copy_file_range, IN(copy_file_range), OUT(write)},
};

static int flush_baselines(struct fs_server *server)
{
    int result = 0;
    for (size_t i = 0; i < server->tree_count && result == 0; i++) {
        if (server->trees[i].recorder)
            result = fs_recorder_flush(server->trees[i].recorder);
    }
    return result;
}

static int run_on_node(struct fs_request *request, const struct operation *operation)
{
    struct fs_server *server = request->server;
    uint64_t id = request->header.nodeid;
    if (id == FUSE_ROOT_ID)
        return operation->at_root ? operation->at_root(request) : -EROFS;
    request->node = fs_node_find(server, id);
    if (!request->node)
        request->node = fs_entry_recover(server, id, request->header.opcode != FUSE_LOOKUP);
    return request->node ? fs_screening_run(request, operation->in_share) : -ESTALE;
}

static void report_stale(const struct fs_server *server, uint64_t id)
{
    const struct fs_node *node = server->listener.stale ? fs_node_find(server, id) : NULL;
    char path[PATH_MAX];
    if (node && fs_is_branch(node->tree) && fs_node_path(node, path) == 0)
        server->listener.stale(server->listener.context, path);
}

static int run(struct fs_request *request, const struct operation *operation)
{
    if (!operation->in_share && !operation->nodeless)
        return -ENOSYS;
    if (!request->server->initialized && request->header.opcode != FUSE_INIT)
        return -EIO;
    /* Nothing is done that could not be reported. */
    if (!vectors_read(request->input, &request->in, operation->in_size) ||
        request->output->size < operation->out_size)
        return -EINVAL;
    if (operation->nodeless)
        return operation->nodeless(request);
    /* Process 1 is guest-init, which would be waiting for itself. */
    request->server->errands.may_put_off = request->header.pid != 1;
    int result = run_on_node(request, operation);
    if (result == -ESTALE)
        report_stale(request->server, request->header.nodeid);
    fs_edits_settle(request->server, result == 0);
    /* The guest learns of a path in a branch only once the baseline has it. */
    if (result == 0 && (!request->node || fs_is_branch(request->node->tree)))
        result = flush_baselines(request->server);
    fs_nodes_trim(request->server);
    return result;
}

size_t fs_server_handle(struct fs_server *server, struct vectors *request, struct vectors *reply)
{
    struct fs_request call = {.server = server, .input = request, .output = reply};
    if (request->count > FS_VECTOR_LIMIT || reply->count > FS_VECTOR_LIMIT ||
        !vectors_read(request, &call.header, sizeof call.header))
        return 0;
    uint32_t opcode = call.header.opcode;
    const struct operation *operation = &operations[opcode < ARRAY_LENGTH(operations) ? opcode : 0];
    if (operation->unanswered) {
        run(&call, operation);
        return 0;
    }

    struct fuse_out_header header = {.len = sizeof header, .unique = call.header.unique};
    struct iovec header_parts[FS_VECTOR_LIMIT];
    struct vectors header_room = vectors_front(reply, sizeof header, header_parts);
    if (!vectors_skip(reply, sizeof header))
        return 0;
    size_t room = reply->size;
    header.error = run(&call, operation);
    if (header.error == FS_PUT_OFF)
        return FS_NO_ANSWER_YET;
    if (header.error == 0)
        header.len += room - reply->size;
    vectors_write(&header_room, &header, sizeof header);
    return header.len;
}
