#include "devices/fs/core/rebases.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "devices/fs/core/budget.h"
#include "devices/fs/core/descriptor.h"
#include "devices/fs/core/node.h"
#include "vmm/base/io.h"
#include "vmm/base/path.h"
#include "vmm/shared/paths/spelling.h"

enum {
    SIZE_LIMIT = 16 << 20 /* some 200,000 steps; each request reads the whole file */
};

enum part {
    PART_NONE,
    PART_DIRECTORY,
    PART_STEPS, /* with its lock, and an editor's copies */
    PART_STRATEGY,
};

static enum part part_named(const char *name)
{
    char folded[NAME_MAX + 1] = "";
    memcpy(folded, name, strnlen(name, NAME_MAX));
    spelling_fold(folded);
    return text_equal(folded, "rebase-merge")            ? PART_DIRECTORY
           : text_starts_with(folded, "git-rebase-todo") ? PART_STEPS
           : text_equal(folded, "strategy")              ? PART_STRATEGY
                                                         : PART_NONE;
}

/* Every git directory that the defaults cover has this file protected, and nothing else has. */
static bool is_protected_repository(const struct fs_tree *tree, const char *directory)
{
    scoped_free char *pointer = path_join(directory, "commondir");
    return path_rules_forbid_writing(tree->rules, pointer) != NULL;
}

static enum part part_at(const struct fs_tree *tree, const char *path)
{
    enum part part = part_named(path_last_name(path));
    if (part == PART_NONE)
        return part;
    scoped_free char *above = path_parent(path);
    if (part == PART_DIRECTORY)
        return is_protected_repository(tree, above) ? part : PART_NONE;
    return part_named(path_last_name(above)) == PART_DIRECTORY && part_at(tree, above) ? part
                                                                                       : PART_NONE;
}

bool fs_rebases_concern(const struct fs_node *node)
{
    char path[PATH_MAX];
    return node->tree->mode == FS_SHARE_READ_WRITE && node->name &&
           part_named(node->name) > PART_DIRECTORY && fs_node_path(node, path) == 0 &&
           part_at(node->tree, path) != PART_NONE;
}

/* No step but `exec` and its short form `x` has an x for its first letter, or after an e. */
static void respell(enum part part, uint8_t *bytes, size_t size, bool for_host)
{
    const char *plain_and_stored = part == PART_STEPS ? "xX" : "/\\";
    uint8_t from = plain_and_stored[!for_host], to = plain_and_stored[for_host];
    bool leads = true;
    for (size_t at = 0; at < size; at++) {
        if (bytes[at] == from && (leads || part == PART_STRATEGY))
            bytes[at] = to;
        leads = bytes[at] == '\n' || (leads && strchr(" \t\re", bytes[at]));
    }
}

struct contents {
    uint8_t *stored, *plain; /* zeros beyond the end of the file */
    size_t size;
};

static void contents_clear(struct contents *contents)
{
    free(contents->stored);
    free(contents->plain);
}

static int load(enum part part, int fd, size_t room, struct contents *contents)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return -errno;
    if (status.st_size > SIZE_LIMIT)
        return -EFBIG;
    contents->stored = allocate(status.st_size + room + 1, 1);
    contents->plain = allocate(status.st_size + room + 1, 1);
    ssize_t size = pread(fd, contents->stored, status.st_size, 0);
    if (size != status.st_size)
        return size < 0 ? -errno : -EIO;
    contents->size = size;
    memcpy(contents->plain, contents->stored, size);
    respell(part, contents->plain, size, false);
    return 0;
}

/* Writes from the first byte that differs, since a new line can make a step of what follows. */
static int store(enum part part, struct fs_node *node, int fd, struct contents *contents,
                 size_t size)
{
    respell(part, contents->plain, size, true);
    size_t start = 0;
    while (start < contents->size && contents->plain[start] == contents->stored[start])
        start++;
    if (start == size)
        return 0;
    int result = fs_budget_take_range(node, start, size - start);
    struct error error;
    if (result < 0 || io_write_at(fd, contents->plain + start, size - start, start, &error))
        return MIN(result, 0);
    /* Half of the new bytes could join the old ones in a step that was never respelled. */
    return ftruncate(fd, (off_t)start) < 0 ? -errno : -(error.code ?: EIO);
}

int fs_rebases_read(const struct fs_node *node, int fd, uint64_t offset, size_t size,
                    struct vectors *output)
{
    scoped(contents_clear) struct contents contents = {0};
    int result = load(part_named(node->name), fd, 0, &contents);
    if (result == 0 && offset < contents.size)
        vectors_write(output, contents.plain + offset, MIN(size, contents.size - offset));
    return result;
}

int fs_rebases_write(struct fs_node *node, int fd, uint64_t offset, bool appends, size_t size,
                     struct vectors *input)
{
    enum part part = part_named(node->name);
    scoped(contents_clear) struct contents contents = {0};
    int result = offset > SIZE_LIMIT ? -EFBIG : load(part, fd, offset + size, &contents);
    if (result < 0)
        return result;
    offset = appends ? contents.size : offset;
    if (offset + size > SIZE_LIMIT)
        return -EFBIG;
    vectors_read(input, contents.plain + offset, size);
    return store(part, node, fd, &contents, MAX(contents.size, offset + size));
}

int fs_rebases_check_link(const struct fs_tree *tree, const char *path)
{
    return part_at(tree, path) == PART_NONE ? 0 : -EPERM;
}

int fs_rebases_admit(const struct fs_tree *tree, const char *path, struct fs_node *node,
                     const struct fs_object *object)
{
    enum part part = part_at(tree, path);
    if (part == PART_NONE)
        return 0;
    /* It could be written by another name. On EXDEV mv copies instead. */
    if (part == PART_DIRECTORY || !node || !S_ISREG(object->status.st_mode) ||
        object->status.st_nlink > 1)
        return -EXDEV;
    scoped(contents_clear) struct contents contents = {0};
    int fd = fs_descriptor_open(node, object, FS_ACCESS_WRITE);
    int result = fd < 0 ? fd : load(part, fd, 0, &contents);
    return result < 0 ? result : store(part, node, fd, &contents, contents.size);
}
