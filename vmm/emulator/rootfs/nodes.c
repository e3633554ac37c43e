#include "vmm/emulator/rootfs/nodes.h"

#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"

enum {
    NOBODY = 65534
};

struct node {
    struct {
        uint64_t inode, device, mount;
    } identity;
    int fd;
    uint64_t lookups;
};

static int compare_identities(const void *left, const void *right)
{
    const struct node *first = left, *second = right;
    return memcmp(&first->identity, &second->identity, sizeof first->identity);
}

static uint32_t shown_owner(const struct nodes *nodes, uint32_t owner, uint32_t ours)
{
    if (nodes->user == 0)
        return owner;
    return owner == ours ? 0 : NOBODY;
}

static bool inspect(const struct nodes *nodes, int fd, struct fuse_attr *attributes,
                    struct node *node)
{
    struct statx file;
    if (statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_MNT_ID, &file) < 0)
        return false;
    *attributes = (struct fuse_attr){
        .ino = file.stx_ino,
        .size = file.stx_size,
        .blocks = file.stx_blocks,
        .atime = file.stx_atime.tv_sec,
        .mtime = file.stx_mtime.tv_sec,
        .ctime = file.stx_ctime.tv_sec,
        .atimensec = file.stx_atime.tv_nsec,
        .mtimensec = file.stx_mtime.tv_nsec,
        .ctimensec = file.stx_ctime.tv_nsec,
        .mode = file.stx_mode,
        .nlink = file.stx_nlink,
        .uid = shown_owner(nodes, file.stx_uid, nodes->user),
        .gid = shown_owner(nodes, file.stx_gid, nodes->group),
        .rdev = makedev(file.stx_rdev_major, file.stx_rdev_minor),
        .blksize = file.stx_blksize,
    };
    const dev_t device = makedev(file.stx_dev_major, file.stx_dev_minor);
    *node = (struct node){.identity = {file.stx_ino, device, file.stx_mnt_id}, .fd = fd};
    return true;
}

bool nodes_describe(const struct nodes *nodes, int fd, struct fuse_attr *attributes)
{
    return inspect(nodes, fd, attributes, &(struct node){0});
}

/* The node of that file, which takes over `fd` if it is new. */
static struct node *remember(struct nodes *nodes, int *fd, struct fuse_attr *attributes)
{
    scoped_free struct node *fresh = allocate(1, sizeof *fresh);
    if (*fd < 0 || !inspect(nodes, *fd, attributes, fresh))
        return NULL;
    struct node **found = tsearch(fresh, &nodes->by_identity, compare_identities);
    if (!found)
        abort();
    if (*found == fresh) {
        /* A descriptor is the lowest that is free, so the table stays dense. */
        while (nodes->capacity <= (size_t)*fd)
            /* NOLINTNEXTLINE(bugprone-sizeof-expression): the elements are pointers */
            *array_append(nodes->by_descriptor, nodes->capacity) = NULL;
        nodes->by_descriptor[take_fd(fd)] = take_pointer(&fresh);
    }
    (*found)->lookups++;
    return *found;
}

bool nodes_open(struct nodes *nodes, const char *root)
{
    scoped_fd int fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    *nodes = (struct nodes){.root = fd, .user = geteuid(), .group = getegid()};
    return remember(nodes, &fd, &(struct fuse_attr){0});
}

int nodes_descriptor(const struct nodes *nodes, uint64_t identifier)
{
    if (identifier == FUSE_ROOT_ID)
        return nodes->root;
    if (identifier < nodes->capacity && nodes->by_descriptor[identifier])
        return (int)identifier;
    errno = ESTALE;
    return -1;
}

bool nodes_enter(struct nodes *nodes, int directory, int fd, struct fuse_entry_out *entry)
{
    scoped_fd int owned = fd;
    *entry = (struct fuse_entry_out){0};
    const struct node *node = remember(nodes, &owned, &entry->attr);
    if (!node)
        return false;
    entry->nodeid = node->fd;
    /* Inode numbers repeat between filesystems, so each becomes a mount of its own there too. */
    const struct node *parent = nodes->by_descriptor[directory];
    if (S_ISDIR(entry->attr.mode) && (node->identity.device != parent->identity.device ||
                                      node->identity.mount != parent->identity.mount))
        entry->attr.flags = FUSE_ATTR_SUBMOUNT;
    return true;
}

void nodes_forget(struct nodes *nodes, uint64_t identifier, uint64_t lookups)
{
    int fd = nodes_descriptor(nodes, identifier);
    if (fd < 0 || fd == nodes->root)
        return;
    struct node *node = nodes->by_descriptor[fd];
    if (node->lookups > lookups) {
        node->lookups -= lookups;
        return;
    }
    tdelete(node, &nodes->by_identity, compare_identities);
    nodes->by_descriptor[fd] = NULL;
    free(node);
    close(fd);
}
