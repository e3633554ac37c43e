#include "images/oci/confined/rootfs.h"

#include <errno.h>
#include <limits.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "images/oci/documents/unpacking.h"
#include "vmm/base/text.h"
#include "vmm/base/units.h"

enum {
    SYMBOLIC_LINK_LIMIT = 40,
    /* An inode's attributes share one block of ext4, behind a header. Each has its own too. */
    ATTRIBUTE_SPACE = 4000,
    ATTRIBUTE_OVERHEAD = 24,
};

static int compare_entries(const void *first, const void *second)
{
    return strcmp(((const struct rootfs_entry *)first)->name,
                  ((const struct rootfs_entry *)second)->name);
}

static struct rootfs_entry *find_entry(const struct rootfs_inode *directory, const char *name)
{
    const struct rootfs_entry key = {.name = (char *)name};
    struct rootfs_entry **found = tfind(&key, &directory->children, compare_entries);
    return found ? *found : NULL;
}

static void list_entry(const void *node, VISIT visit, void *context)
{
    struct rootfs_listing *listing = context;
    if (visit == postorder || visit == leaf)
        /* NOLINTNEXTLINE(bugprone-sizeof-expression): the elements are pointers */
        *array_append(listing->entries, listing->count) = *(struct rootfs_entry *const *)node;
}

struct rootfs_listing rootfs_list(const struct rootfs_inode *directory)
{
    struct rootfs_listing listing = {0};
    twalk_r(directory->children, list_entry, &listing);
    return listing;
}

void rootfs_listing_clear(struct rootfs_listing *listing)
{
    free_pointer(&listing->entries);
}

static void clear_attributes(struct rootfs_inode *inode)
{
    for (size_t index = 0; index < inode->attribute_count; index++) {
        free(inode->attributes[index].name);
        free(inode->attributes[index].value);
    }
    free_pointer(&inode->attributes);
    inode->attribute_count = 0;
}

static void remove_entry(struct contents *contents, struct rootfs_inode *directory,
                         struct rootfs_entry *entry);

/* Takes one of its names away. With `contents` NULL, its blocks are left as they are. */
static void release_inode(struct contents *contents, struct rootfs_inode *inode)
{
    if (--inode->name_count > 0)
        return;
    scoped_listing struct rootfs_listing listing = rootfs_list(inode);
    for (size_t index = 0; index < listing.count; index++)
        remove_entry(contents, inode, listing.entries[index]);
    if (contents)
        contents_release(contents, inode->blocks);
    clear_attributes(inode);
    free(inode->target);
    free(inode);
}

static void remove_entry(struct contents *contents, struct rootfs_inode *directory,
                         struct rootfs_entry *entry)
{
    tdelete(entry, &directory->children, compare_entries);
    release_inode(contents, entry->inode);
    free(entry->name);
    free(entry);
}

struct rootfs *rootfs_create(int fd, uint64_t byte_limit)
{
    struct rootfs *rootfs = allocate(1, sizeof *rootfs);
    rootfs->contents = contents_begin(fd);
    rootfs->byte_limit = byte_limit;
    rootfs->root = allocate(1, sizeof *rootfs->root);
    *rootfs->root = (struct rootfs_inode){.mode = S_IFDIR | 0755, .name_count = 1};
    return rootfs;
}

void rootfs_destroy(struct rootfs *rootfs)
{
    release_inode(NULL, rootfs->root);
    contents_clear(&rootfs->contents);
    free(rootfs);
}

static bool count_metadata(struct rootfs *rootfs, size_t size, struct error *error)
{
    rootfs->metadata_bytes += size;
    return rootfs->metadata_bytes <= ROOTFS_METADATA_LIMIT ||
           failure(error, "the image's paths and attributes pass the limit of %s",
                   units_format_size(ROOTFS_METADATA_LIMIT).text);
}

static bool count_entry(struct rootfs *rootfs, struct error *error)
{
    return ++rootfs->entries <= ROOTFS_ENTRY_LIMIT ||
           failure(error, "the image passes the limit of %d files", ROOTFS_ENTRY_LIMIT);
}

static bool check_room(struct rootfs *rootfs, const struct rootfs_inode *directory,
                       const char *name, struct error *error)
{
    if (strlen(name) > NAME_MAX)
        return failure(error, "a name passes the limit of %d bytes", NAME_MAX);
    if (directory->depth == ROOTFS_DEPTH_LIMIT)
        return failure(error, "it passes the limit of %d nested directories", ROOTFS_DEPTH_LIMIT);
    return count_entry(rootfs, error);
}

static void attach(struct rootfs *rootfs, struct rootfs_inode *directory, const char *name,
                   struct rootfs_inode *inode)
{
    /* First, as a hard link may replace the only name of its own target. */
    inode->name_count++;
    struct rootfs_entry *entry = find_entry(directory, name);
    if (entry)
        remove_entry(&rootfs->contents, directory, entry);
    entry = allocate(1, sizeof *entry);
    *entry = (struct rootfs_entry){text_copy(name), inode, rootfs->layer};
    if (!tsearch(entry, &directory->children, compare_entries))
        abort();
}

static struct rootfs_inode *create_inode(struct rootfs *rootfs, struct rootfs_inode *directory,
                                         const char *name, mode_t mode, struct error *error)
{
    if (!check_room(rootfs, directory, name, error))
        return NULL;
    struct rootfs_inode *inode = allocate(1, sizeof *inode);
    inode->mode = mode;
    if (S_ISDIR(mode)) {
        inode->parent = directory;
        inode->depth = directory->depth + 1;
    }
    attach(rootfs, directory, name, inode);
    return inode;
}

struct walk {
    struct rootfs *rootfs;
    struct rootfs_inode *at;
    bool adds; /* creates missing directories, and claims those on the way for this layer */
    int links_followed;
};

static bool walk_path(struct walk *walk, const char *path, struct error *error);

static bool refuse_as_missing(const char *reason, struct error *error)
{
    error_set(error, "%s", reason);
    error->code = ENOENT;
    return false;
}

static bool walk_name(struct walk *walk, const char *name, struct error *error)
{
    if (!S_ISDIR(walk->at->mode))
        return refuse_as_missing("its path leads through what is not a directory", error);
    if (text_equal(name, "..")) {
        walk->at = walk->at->parent;
        return walk->at || failure(error, "its path leads out of the image");
    }
    struct rootfs_entry *entry = find_entry(walk->at, name);
    if (!entry && !walk->adds)
        return refuse_as_missing("it is missing", error);
    if (!entry) {
        walk->at = create_inode(walk->rootfs, walk->at, name, S_IFDIR | 0755, error);
        return walk->at != NULL;
    }
    if (S_ISLNK(entry->inode->mode)) {
        if (++walk->links_followed > SYMBOLIC_LINK_LIMIT)
            return failure(error, "its path leads through a loop of symbolic links");
        return walk_path(walk, entry->inode->target, error);
    }
    if (walk->adds)
        entry->layer = walk->rootfs->layer;
    walk->at = entry->inode;
    return true;
}

static bool walk_path(struct walk *walk, const char *path, struct error *error)
{
    if (!count_metadata(walk->rootfs, strlen(path), error))
        return false;
    if (path[0] == '/')
        walk->at = walk->rootfs->root;
    scoped_free char *copy = text_copy(path);
    for (char *rest = copy; rest;) {
        const char *name = strsep(&rest, "/");
        if (name[0] && !text_equal(name, ".") && !walk_name(walk, name, error))
            return false;
    }
    return true;
}

struct rootfs_inode *rootfs_find(struct rootfs *rootfs, const char *path, struct error *error)
{
    struct walk walk = {rootfs, rootfs->root, false, 0};
    return walk_path(&walk, path, error) ? walk.at : NULL;
}

/* The directory that holds the last name of a path. */
struct place {
    struct rootfs_inode *directory;
    char *name; /* NULL for the root itself */
};

static void place_clear(struct place *place)
{
    free(place->name);
}

static bool find_place(struct rootfs *rootfs, const char *path, bool adds, struct place *place,
                       struct error *error)
{
    if (!count_metadata(rootfs, strlen(path), error))
        return false;
    struct walk walk = {rootfs, rootfs->root, adds, 0};
    scoped_free char *copy = text_copy(path);
    const char *last = NULL;
    for (char *rest = copy; rest;) {
        const char *name = strsep(&rest, "/");
        if (text_equal(name, ".."))
            return failure(error, "a path with '..' may lead out of the image");
        if (!name[0] || text_equal(name, "."))
            continue;
        if (last && !walk_name(&walk, last, error))
            return false;
        last = name;
    }
    *place = (struct place){walk.at, text_copy(last)};
    return S_ISDIR(walk.at->mode) ||
           refuse_as_missing("its path leads through what is not a directory", error);
}

struct rootfs_inode *rootfs_add(struct rootfs *rootfs, const char *path, mode_t type,
                                struct error *error)
{
    scoped(place_clear) struct place place = {0};
    if (!find_place(rootfs, path, true, &place, error))
        return NULL;
    struct rootfs_inode *kept = rootfs->root;
    if (place.name) {
        struct rootfs_entry *entry = find_entry(place.directory, place.name);
        if (!entry || !S_ISDIR(type) || !S_ISDIR(entry->inode->mode))
            return create_inode(rootfs, place.directory, place.name, type, error);
        entry->layer = rootfs->layer;
        kept = entry->inode;
    } else if (!S_ISDIR(type)) {
        error_set(error, "the root must be a directory");
        return NULL;
    }
    clear_attributes(kept);
    return count_entry(rootfs, error) ? kept : NULL;
}

bool rootfs_add_hard_link(struct rootfs *rootfs, const char *path, const char *target,
                          struct error *error)
{
    scoped(place_clear) struct place original = {0};
    scoped(place_clear) struct place place = {0};
    if (!find_place(rootfs, target, false, &original, error))
        return failure_within(error, "its target %.200s", target);
    struct rootfs_entry *entry =
        original.name ? find_entry(original.directory, original.name) : NULL;
    if (!entry || S_ISDIR(entry->inode->mode))
        return failure(error, "its target %.200s is not a file of the image", target);
    if (entry->inode->name_count == ROOTFS_HARD_LINK_LIMIT)
        return failure(error, "it passes the limit of %d hard links", ROOTFS_HARD_LINK_LIMIT);
    if (!find_place(rootfs, path, true, &place, error))
        return false;
    if (!place.name)
        return failure(error, "the root must be a directory");
    if (!check_room(rootfs, place.directory, place.name, error))
        return false;
    attach(rootfs, place.directory, place.name, entry->inode);
    return true;
}

bool rootfs_set_size(struct rootfs *rootfs, struct rootfs_inode *inode, uint64_t size,
                     struct error *error)
{
    if (size > rootfs->byte_limit - rootfs->bytes)
        return unpacking_refuse_size(rootfs->byte_limit, error);
    rootfs->bytes += size;
    inode->size = size;
    inode->blocks = contents_reserve(&rootfs->contents, size);
    return true;
}

bool rootfs_set_target(struct rootfs *rootfs, struct rootfs_inode *inode, const char *target,
                       struct error *error)
{
    inode->target = text_copy(target);
    inode->size = strlen(target);
    if (inode->size == 0 || inode->size >= PATH_MAX)
        return failure(error, "a symbolic link's target must have 1 to %d bytes", PATH_MAX - 1);
    return count_metadata(rootfs, inode->size, error);
}

bool rootfs_set_attribute(struct rootfs *rootfs, struct rootfs_inode *inode, const char *name,
                          const void *value, size_t size, struct error *error)
{
    size_t cost = ATTRIBUTE_OVERHEAD + strlen(name) + size;
    size_t used = cost;
    for (size_t index = 0; index < inode->attribute_count; index++) {
        const struct rootfs_attribute *other = &inode->attributes[index];
        /* Some archivers write each attribute in two notations. */
        if (text_equal(other->name, name))
            return true;
        used += ATTRIBUTE_OVERHEAD + strlen(other->name) + other->size;
    }
    if (used > ATTRIBUTE_SPACE || strlen(name) > NAME_MAX)
        return failure(error, "its extended attributes pass the limit of %d bytes",
                       ATTRIBUTE_SPACE);
    void *copy = allocate(size + 1, 1);
    if (size > 0)
        memcpy(copy, value, size);
    *array_append(inode->attributes, inode->attribute_count) =
        (struct rootfs_attribute){text_copy(name), copy, size};
    return count_metadata(rootfs, cost, error);
}

static void prune_children(struct rootfs *rootfs, struct rootfs_inode *directory);

static void prune(struct rootfs *rootfs, struct rootfs_inode *directory, struct rootfs_entry *entry)
{
    if (entry->layer != rootfs->layer)
        remove_entry(&rootfs->contents, directory, entry);
    else if (S_ISDIR(entry->inode->mode))
        prune_children(rootfs, entry->inode);
}

static void prune_children(struct rootfs *rootfs, struct rootfs_inode *directory)
{
    /* Or a layer could have a large tree walked for each of a million whiteouts. */
    if (directory->pruned_in == rootfs->layer)
        return;
    directory->pruned_in = rootfs->layer;
    scoped_listing struct rootfs_listing listing = rootfs_list(directory);
    for (size_t index = 0; index < listing.count; index++)
        prune(rootfs, directory, listing.entries[index]);
}

bool rootfs_white_out(struct rootfs *rootfs, const char *directory, const char *name,
                      struct error *error)
{
    if (!count_entry(rootfs, error))
        return false;
    if (name && (!name[0] || text_equal(name, ".") || text_equal(name, "..")))
        return failure(error, "it is a whiteout of no name");
    struct rootfs_inode *parent = rootfs_find(rootfs, directory, error);
    if (!parent)
        return error->code == ENOENT;
    struct rootfs_entry *entry = name ? find_entry(parent, name) : NULL;
    if (entry)
        prune(rootfs, parent, entry);
    else if (!name)
        prune_children(rootfs, parent);
    return true;
}
