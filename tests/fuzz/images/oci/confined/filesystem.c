#include "tests/fuzz/images/oci/confined/filesystem.h"

#include <ext2fs/ext2fs.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"

enum {
    COMPARED_SIZE = 2 * CONTENTS_BLOCK_SIZE
};

/* What both sides know of an inode. */
struct facts {
    uint64_t mode, uid, gid;
    int64_t seconds, nanoseconds;
    uint64_t names; /* 0 for a directory, and likewise its size */
    uint64_t size;
    uint64_t device;
    uint64_t attributes;
};

static void describe_node(int contents, const struct rootfs_inode *inode,
                          struct wire_writer *description)
{
    /* The range of ext4's times: the years 1901 to 2446. */
    int64_t seconds = MIN(MAX(inode->modified.tv_sec, INT32_MIN), INT64_C(15032385535));
    bool directory = S_ISDIR(inode->mode);
    const struct facts facts = {inode->mode,
                                inode->uid,
                                inode->gid,
                                seconds,
                                inode->modified.tv_nsec,
                                directory ? 0 : inode->name_count,
                                inode->size,
                                inode->device,
                                inode->attribute_count};
    wire_put_raw(description, &facts, sizeof facts);
    for (size_t index = 0; index < inode->attribute_count; index++) {
        /* The guest's overlay would obey these. */
        const char *name = inode->attributes[index].name;
        fuzz_require(!text_starts_with(name, "trusted.overlay.") ||
                     text_starts_with(name, "trusted.overlay.overlay."));
    }
    size_t size = MIN(inode->size, COMPARED_SIZE);
    uint8_t *start = memset(wire_extend(description, size), 0, size);
    if (inode->target)
        memcpy(start, inode->target, size);
    else
        fuzz_require(pread(contents, start, size, inode->blocks.first * CONTENTS_BLOCK_SIZE) >= 0);
    scoped_listing struct rootfs_listing listing = rootfs_list(inode);
    for (size_t index = 0; index < listing.count; index++) {
        const char *name = listing.entries[index]->name;
        fuzz_require(*name && !strchr(name, '/') && !text_equal(name, ".") &&
                     !text_equal(name, ".."));
        wire_put_bytes(description, name, strlen(name));
        describe_node(contents, listing.entries[index]->inode, description);
    }
}

void filesystem_describe_tree(const struct rootfs *rootfs, struct wire_writer *description)
{
    describe_node(rootfs->contents.fd, rootfs->root, description);
}

struct reading {
    ext2_filsys filesystem;
    ext2fs_inode_bitmap seen;
    struct wire_writer *description;
};

/* Takes each block off the bitmap, in our own copy, so that it is free if it comes again. */
static int claim_block(ext2_filsys filesystem, blk64_t *block, e2_blkcnt_t index, blk64_t parent,
                       int offset, void *context)
{
    (void)index;
    (void)parent;
    (void)offset;
    (void)context;
    fuzz_require(ext2fs_unmark_block_bitmap2(filesystem->block_map, *block));
    return 0;
}

static size_t count_attributes(ext2_filsys filesystem, ext2_ino_t number)
{
    struct ext2_xattr_handle *handle = NULL;
    size_t count = 0;
    fuzz_require(ext2fs_xattrs_open(filesystem, number, &handle) == 0 &&
                 ext2fs_xattrs_read(handle) == 0 && ext2fs_xattrs_count(handle, &count) == 0);
    ext2fs_xattrs_close(&handle);
    return count;
}

static void read_start(ext2_filsys filesystem, ext2_ino_t number, void *bytes, size_t size)
{
    ext2_file_t file = NULL;
    unsigned got = 0;
    fuzz_require(ext2fs_file_open(filesystem, number, 0, &file) == 0 &&
                 ext2fs_file_read(file, bytes, size, &got) == 0 && got == size);
    ext2fs_file_close(file);
}

static void describe_inode(struct reading *reading, ext2_ino_t number);

static int describe_entry(ext2_ino_t directory, int kind, struct ext2_dir_entry *entry, int offset,
                          int block_size, char *block, void *context)
{
    (void)directory;
    (void)offset;
    (void)block_size;
    (void)block;
    struct reading *reading = context;
    if (kind == DIRENT_OTHER_FILE) {
        wire_put_bytes(reading->description, entry->name, ext2fs_dirent_name_len(entry));
        describe_inode(reading, entry->inode);
    }
    return 0;
}

static void describe_inode(struct reading *reading, ext2_ino_t number)
{
    ext2_filsys filesystem = reading->filesystem;
    struct ext2_inode_large inode;
    struct ext2_inode *small = (struct ext2_inode *)&inode;
    fuzz_require(ext2fs_read_inode_full(filesystem, number, small, sizeof inode) == 0 &&
                 ext2fs_test_inode_bitmap2(filesystem->inode_map, number));
    bool directory = S_ISDIR(inode.i_mode), has_blocks = inode.i_flags & EXT4_EXTENTS_FL;
    uint32_t device = S_ISCHR(inode.i_mode) || S_ISBLK(inode.i_mode) ? inode.i_block[1] : 0;
    const struct facts facts = {
        .mode = inode.i_mode,
        .uid = inode.i_uid | (uint32_t)inode.osd2.linux2.l_i_uid_high << 16,
        .gid = inode.i_gid | (uint32_t)inode.osd2.linux2.l_i_gid_high << 16,
        .seconds = (int32_t)inode.i_mtime + ((int64_t)(inode.i_mtime_extra & 3) << 32),
        .nanoseconds = inode.i_mtime_extra >> 2,
        .names = directory ? 0 : inode.i_links_count,
        .size = directory ? 0 : EXT2_I_SIZE(&inode),
        .device = makedev(device >> 8 & 0xfff, (device & 0xff) | (device >> 12 & 0xfff00)),
        .attributes = count_attributes(filesystem, number),
    };
    wire_put_raw(reading->description, &facts, sizeof facts);
    size_t size = MIN(facts.size, COMPARED_SIZE);
    if (has_blocks)
        read_start(filesystem, number, wire_extend(reading->description, size), size);
    else
        wire_put_raw(reading->description, inode.i_block, MIN(size, sizeof inode.i_block));
    if (!ext2fs_mark_inode_bitmap2(reading->seen, number) && has_blocks)
        fuzz_require(ext2fs_block_iterate3(filesystem, number, BLOCK_FLAG_READ_ONLY, NULL,
                                           claim_block, NULL) == 0);
    if (directory)
        fuzz_require(ext2fs_dir_iterate2(filesystem, number, 0, NULL, describe_entry, reading) ==
                     0);
}

void filesystem_describe_image(const char *path, struct wire_writer *description)
{
    struct reading reading = {.description = description};
    fuzz_require(ext2fs_open(path, EXT2_FLAG_64BITS, 0, 0, unix_io_manager, &reading.filesystem) ==
                 0);
    fuzz_require(ext2fs_check_desc(reading.filesystem) == 0 &&
                 ext2fs_read_bitmaps(reading.filesystem) == 0 &&
                 ext2fs_allocate_inode_bitmap(reading.filesystem, "seen", &reading.seen) == 0);
    describe_inode(&reading, EXT2_ROOT_INO);
    ext2fs_free_inode_bitmap(reading.seen);
    ext2fs_free(reading.filesystem);
}
