#include "devices/fs/core/descriptor.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#include "devices/fs/core/guard.h"
#include "devices/fs/core/node.h"
#include "devices/fs/core/tree.h"
#include "vmm/shared/paths/hash.h"

enum {
    FEWEST_PER_LIST = 4,
    MOST_PER_LIST = 4096,
    MARK_START_LIMIT = 128,
};

void fs_descriptors_start(struct fs_server *server)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    size_t each = MAX(FEWEST_PER_LIST, MIN(limit.rlim_cur / 5, MOST_PER_LIST));
    TAILQ_INIT(&server->reopenable.queue);
    TAILQ_INIT(&server->pinned.queue);
    server->reopenable.limit = each;
    server->pinned.limit = each;
}

static void enlist(struct fs_descriptor *descriptor, struct fs_descriptor_list *list)
{
    descriptor->list = list;
    TAILQ_INSERT_TAIL(&list->queue, descriptor, link);
    list->count++;
}

static struct fs_mark read_mark(int fd, size_t start_size)
{
    struct fs_mark mark = {0};
    unsigned long generation = 0;
    if (ioctl(fd, FS_IOC_GETVERSION, &generation) == 0)
        mark.generation = generation;
    struct stat status;
    if (mark.generation || fstat(fd, &status) < 0)
        return mark;
    uint8_t start[MARK_START_LIMIT];
    ssize_t size = pread(fd, start, MIN(start_size, sizeof start), 0);
    mark.stamp = fs_stamp(&status);
    mark.start_size = MAX(size, 0);
    mark.start_hash = XXH3_64bits(start, mark.start_size);
    return mark;
}

struct fs_mark fs_descriptor_mark(const struct fs_descriptor *descriptor)
{
    return read_mark(descriptor->fd, MARK_START_LIMIT);
}

/* Without generations, a file that has changed counts as the same if it still starts the same. */
static bool bears_mark(int fd, const struct fs_mark *mark)
{
    struct fs_mark now = read_mark(fd, mark->start_size);
    if (mark->generation || now.generation)
        return mark->generation == now.generation;
    return mark->stamp == now.stamp || (mark->start_size > 0 && mark->start_hash == now.start_hash);
}

bool fs_descriptor_is_reopenable(const struct fs_descriptor *descriptor)
{
    scoped_object struct fs_object object = {0};
    return fs_resolve(descriptor->node, &object) == 0;
}

static void close_leaving_mark(struct fs_node *node)
{
    struct fs_mark *mark = allocate(1, sizeof *mark);
    *mark = fs_descriptor_mark(node->descriptor);
    fs_node_close(node);
    node->mark = mark;
}

static void evict_oldest(struct fs_server *server)
{
    struct fs_descriptor *oldest = TAILQ_FIRST(&server->reopenable.queue);
    if (oldest->node->opens == 0) {
        fs_node_close(oldest->node);
    } else if (fs_descriptor_is_reopenable(oldest)) {
        close_leaving_mark(oldest->node);
    } else {
        fs_descriptor_delist(oldest);
        enlist(oldest, &server->pinned);
        if (server->pinned.count > server->pinned.limit)
            close_leaving_mark(TAILQ_FIRST(&server->pinned.queue)->node);
    }
}

void fs_descriptor_adopt(struct fs_node *node, int fd, enum fs_access access)
{
    struct fs_server *server = node->tree->server;
    fs_node_close(node);
    if (server->reopenable.count == server->reopenable.limit)
        evict_oldest(server);
    node->descriptor = allocate(1, sizeof *node->descriptor);
    *node->descriptor = (struct fs_descriptor){.fd = fd, .access = access, .node = node};
    enlist(node->descriptor, &server->reopenable);
}

/*
 * The guest's kernel has checked the mode already, or had the file open before the mode forbade
 * it, as git has when it writes an object. A guest that may change the file may change its mode
 * too, so lending it the permission grants nothing new.
 */
static int reopen_despite_mode(struct fs_node *node, const struct fs_object *object, int flags)
{
    const struct fs_server *server = node->tree->server;
    mode_t mode = object->status.st_mode & ALLPERMS;
    if (fs_guard_change(node, &object->status) < 0 ||
        fs_resolve_chmod(server, object->fd, mode | S_IRUSR | S_IWUSR) < 0)
        return -EACCES;
    scoped_fd int fd = fs_resolve_reopen(server, object->fd, flags);
    int result = fs_resolve_chmod(server, object->fd, mode);
    return result < 0 ? result : take_fd(&fd);
}

static int reopen(struct fs_node *node, const struct fs_object *object, enum fs_access access)
{
    if (!S_ISREG(object->status.st_mode))
        return -EINVAL;
    bool writing = access == FS_ACCESS_WRITE;
    int result = writing ? fs_guard_change(node, &object->status) : 0;
    if (result < 0)
        return result;
    int flags = writing ? O_RDWR : O_RDONLY;
    scoped_fd int fd = fs_resolve_reopen(node->tree->server, object->fd, flags);
    if (fd == -EACCES)
        fd = reopen_despite_mode(node, object, flags);
    if (fd < 0)
        return fd;
    if (node->mark && !bears_mark(fd, node->mark)) {
        fs_node_unindex(node);
        fs_node_move(node, NULL, NULL);
        return -ESTALE;
    }
    /* The host's kernel would leave these bits on if we ran as root. */
    if (writing && (object->status.st_mode & (S_ISUID | S_ISGID)))
        result = fs_resolve_chmod(node->tree->server, fd, object->status.st_mode & ACCESSPERMS);
    return result < 0 ? result : take_fd(&fd);
}

static bool suffices(struct fs_descriptor *descriptor, enum fs_access access)
{
    if (!descriptor || descriptor->access < access)
        return false;
    fs_descriptor_delist(descriptor);
    enlist(descriptor, descriptor->list);
    return true;
}

int fs_descriptor_open(struct fs_node *node, const struct fs_object *object, enum fs_access access)
{
    if (suffices(node->descriptor, access))
        return node->descriptor->fd;
    int fd = reopen(node, object, access);
    if (fd >= 0)
        fs_descriptor_adopt(node, fd, access);
    return fd;
}

int fs_descriptor_object(struct fs_node *node, struct fs_object *object)
{
    if (!node->descriptor) {
        int result = fs_resolve(node, object);
        if (result == 0 && node->mark)
            result = fs_descriptor_open(node, object, FS_ACCESS_READ);
        return MIN(result, 0);
    }
    object->fd = node->descriptor->fd;
    if (fstat(object->fd, &object->status) < 0)
        return -errno;
    return !fs_is_branch(node->tree) || fs_resolve_matches(node, &object->status) ? 0 : -ESTALE;
}

int fs_descriptor_get(struct fs_node *node, enum fs_access access)
{
    if (node->type != S_IFREG)
        return node->type == S_IFDIR ? -EISDIR : -EINVAL;
    if (suffices(node->descriptor, access))
        return node->descriptor->fd;
    scoped_object struct fs_object object = {0};
    int result = node->descriptor ? fs_descriptor_object(node, &object) : fs_resolve(node, &object);
    return result < 0 ? result : fs_descriptor_open(node, &object, access);
}
