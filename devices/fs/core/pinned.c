#include "devices/fs/core/pinned.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/uio.h>
#include <unistd.h>

#include "devices/fs/core/tree.h"
#include "vmm/base/path.h"
#include "vmm/shared/packs/git_index.h"
#include "vmm/shared/packs/roots.h"

enum {
    WAIT_MILLISECONDS = 1,
};

/* A path, by way of its parent's. The root is the first. */
struct named {
    uint64_t id;
    uint32_t parent, position; /* positions are from before the sorting */
    const char *name;
};

struct fs_pinned {
    struct packs *packs;
    bool loaded;
    struct item root;

    /* Made when the guest first comes back with an ID that it has forgotten. */
    struct named *paths, *by_id;
    size_t path_count;

    /* The git index that is being read, with the guest's user as the owner of its entries. */
    struct wire_writer index;
    struct digest index_digest;
    uint32_t index_owner, index_group;
};

struct fs_pinned *fs_pinned_open(const char *directory, struct error *error)
{
    struct packs *packs = packs_open(directory, error);
    struct fs_pinned *pinned = packs ? allocate(1, sizeof *pinned) : NULL;
    if (pinned)
        pinned->packs = packs;
    return pinned;
}

static void forget_paths(struct fs_pinned *pinned)
{
    free_pointer(&pinned->paths);
    free_pointer(&pinned->by_id);
    pinned->path_count = 0;
}

void fs_pinned_close(struct fs_pinned *pinned)
{
    forget_paths(pinned);
    wire_writer_clear(&pinned->index);
    packs_destroy(pinned->packs);
    free(pinned);
}

void fs_pinned_reload(struct fs_tree *tree)
{
    struct fs_pinned *pinned = tree->pinned;
    struct roots roots;
    struct error error;
    if (!pinned)
        return;
    if (!roots_read(pinned->packs, FILE_BASE, &roots, &error)) {
        pinned->loaded |= error.code != ENOENT;
        return;
    }
    if (memcmp(&pinned->root, &roots.lower, sizeof roots.lower) != 0)
        forget_paths(pinned);
    pinned->root = roots.lower;
    pinned->loaded = true;
}

/* The front end records a failure too, and if it dies first this process goes with it. */
static int await_tree(struct fs_tree *tree)
{
    while (!tree->pinned->loaded) {
        fs_pinned_reload(tree);
        if (!tree->pinned->loaded)
            poll(NULL, 0, WAIT_MILLISECONDS);
    }
    return tree->pinned->root.mode ? 0 : -EIO;
}

int fs_pinned_find(struct fs_tree *tree, const char *path, struct item *item)
{
    struct fs_pinned *pinned = tree->pinned;
    struct error error;
    if (!pinned)
        return 0;
    if (await_tree(tree) < 0)
        return -EIO;
    if (!packs_find(pinned->packs, &pinned->root, path, item, &error)) {
        /* Listings that only an older tree needed may have been deleted. */
        fs_pinned_reload(tree);
        if (!packs_find(pinned->packs, &pinned->root, path, item, &error))
            return -EIO;
    }
    if (item_is_through(item) && tree->root_fd < 0)
        *item = (struct item){0};
    return !item_is_through(item);
}

struct stat fs_pinned_status(const struct fs_tree *tree, const struct item *item)
{
    bool is_directory = S_ISDIR(item->mode);
    return (struct stat){
        .st_dev = tree->device,
        .st_ino = is_directory ? 0 : item->inode,
        .st_mode = item->mode,
        /* For a directory, 1 tells `find` that the count of subdirectories is unknown. */
        .st_nlink = !is_directory && (item->flags & ITEM_SHARED_INODE) ? 2 : 1,
        .st_size = is_directory ? 4096 : (off_t)item->size,
        .st_blocks = is_directory ? 8 : (blkcnt_t)howmany(item->size, 512),
        .st_atim = item_timespec(item->modified),
        .st_mtim = item_timespec(item->modified),
        .st_ctim = item_timespec(item->changed),
    };
}

int fs_pinned_root_status(const struct fs_tree *tree, struct stat *status)
{
    const struct fs_pinned *pinned = tree->pinned;
    if (!pinned || (!pinned->root.mode && tree->root_fd >= 0))
        return fs_host_result(fstat(tree->root_fd, status));
    const struct item unknown = {.mode = S_IFDIR | 0755};
    *status = fs_pinned_status(tree, pinned->root.mode ? &pinned->root : &unknown);
    return 0;
}

int fs_pinned_list(struct fs_tree *tree, const struct item *directory, struct listing *listing)
{
    struct error error;
    return packs_list(tree->pinned->packs, directory, listing, &error) ? 0 : -EIO;
}

static int read_git_index(struct fs_tree *tree, const struct item *item, uint64_t offset,
                          struct vectors *data)
{
    struct fs_pinned *pinned = tree->pinned;
    const struct fs_server *server = tree->server;
    struct error error;
    if (pinned->index.size != item->size || !digest_equal(pinned->index_digest, item->digest) ||
        pinned->index_owner != server->owner || pinned->index_group != server->group) {
        if (!packs_load(pinned->packs, item, &pinned->index, &error)) {
            wire_writer_clear(&pinned->index);
            return -EIO;
        }
        git_index_give_away(pinned->index.data, item->size, server->owner, server->group);
        pinned->index_digest = item->digest;
        pinned->index_owner = server->owner;
        pinned->index_group = server->group;
    }
    size_t size = data->size;
    vectors_write(data, pinned->index.data + offset, size);
    if (offset + size == item->size)
        wire_writer_clear(&pinned->index);
    return (int)size;
}

int fs_pinned_read(struct fs_tree *tree, const struct item *item, uint64_t offset,
                   struct vectors *data)
{
    if (offset >= item->size)
        return 0;
    struct iovec parts[FS_VECTOR_LIMIT];
    struct vectors wanted = vectors_front(data, item->size - offset, parts);
    if ((item->flags & ITEM_GIT_INDEX) && item->size <= GIT_INDEX_SIZE_LIMIT)
        return read_git_index(tree, item, offset, &wanted);

    struct error error;
    int fd = packs_descriptor(tree->pinned->packs, item->pack, &error);
    ssize_t size =
        fd < 0 ? -1 : preadv(fd, wanted.parts, (int)wanted.count, (off_t)(item->offset + offset));
    return size == (ssize_t)wanted.size ? (int)size : -EIO;
}

int fs_pinned_seek(struct fs_tree *tree, const struct item *item, int whence, uint64_t *offset)
{
    struct error error;
    if (*offset >= item->size)
        return -ENXIO;
    int fd = packs_descriptor(tree->pinned->packs, item->pack, &error);
    off_t found = fd < 0 ? -1 : lseek(fd, (off_t)(item->offset + *offset), whence);
    if (found < 0)
        return fd >= 0 && errno == ENXIO ? -ENXIO : -EIO;
    *offset = MIN(found - item->offset, item->size);
    return whence == SEEK_DATA && *offset == item->size ? -ENXIO : 0;
}

static void name_children(struct fs_tree *tree, const struct item *directory, const char *path,
                          uint32_t parent, int depth)
{
    struct fs_pinned *pinned = tree->pinned;
    struct listing listing;
    if (depth > ITEM_DEPTH_LIMIT || fs_pinned_list(tree, directory, &listing) < 0)
        return;
    for (size_t index = 0; index < listing.count; index++) {
        const char *name = listing_name(&listing, index);
        scoped_free char *below = path_join(path, name);
        uint32_t position = pinned->path_count;
        *array_append(pinned->paths, pinned->path_count) =
            (struct named){fs_path_id(tree, below), parent, position, name};
        name_children(tree, &listing.children[index].item, below, position, depth + 1);
    }
}

static int by_id(const void *first, const void *second)
{
    const struct named *one = first, *other = second;
    return (one->id > other->id) - (one->id < other->id);
}

static char *spell(const struct fs_pinned *pinned, uint32_t position)
{
    if (position == 0)
        return text_copy("");
    scoped_free char *parent = spell(pinned, pinned->paths[position].parent);
    return path_join(parent, pinned->paths[position].name);
}

char *fs_pinned_path_of(struct fs_tree *tree, uint64_t id)
{
    struct fs_pinned *pinned = tree->pinned;
    if (!pinned || await_tree(tree) < 0)
        return NULL;
    if (pinned->path_count == 0) {
        *array_append(pinned->paths, pinned->path_count) = (struct named){0};
        name_children(tree, &pinned->root, "", 0, 0);
        size_t size = pinned->path_count * sizeof *pinned->paths;
        pinned->by_id = memcpy(reallocate(NULL, size, 1), pinned->paths, size);
        qsort(pinned->by_id, pinned->path_count, sizeof *pinned->by_id, by_id);
    }
    const struct named *found =
        bsearch(&(struct named){.id = id}, pinned->by_id, pinned->path_count, sizeof *found, by_id);
    return found ? spell(pinned, found->position) : NULL;
}
