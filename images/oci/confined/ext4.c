/*
 * With flex_bg and no backup superblocks, ext4 fixes the place of nothing but its first blocks.
 * So the contents stay where they are, and the tables go behind them.
 */
#include "images/oci/confined/ext4.h"

#include <ext2fs/ext2fs.h>
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sysmacros.h>

#include "vmm/base/wire.h"

enum {
    INODE_SIZE = 256,
    EXTENT_BLOCK_LIMIT = 32768,
    FAST_LINK_LIMIT = sizeof((struct ext2_inode *)0)->i_block,
};

/* Every inode once, in the order of their numbers. */
struct inventory {
    struct rootfs_inode **inodes;
    size_t count;
};

static void inventory_clear(struct inventory *inventory)
{
    free_pointer(&inventory->inodes);
}

static void enrol(struct inventory *inventory, struct rootfs_inode *inode)
{
    if (inode->number != 0)
        return;
    inode->number =
        inventory->count ? EXT2_GOOD_OLD_FIRST_INO - 1 + inventory->count : EXT2_ROOT_INO;
    /* NOLINTNEXTLINE(bugprone-sizeof-expression): the elements are pointers */
    *array_append(inventory->inodes, inventory->count) = inode;
}

static uint8_t entry_type(mode_t mode)
{
    static const uint8_t types[] = {
        [DT_REG] = EXT2_FT_REG_FILE, [DT_DIR] = EXT2_FT_DIR,    [DT_LNK] = EXT2_FT_SYMLINK,
        [DT_CHR] = EXT2_FT_CHRDEV,   [DT_BLK] = EXT2_FT_BLKDEV, [DT_FIFO] = EXT2_FT_FIFO,
        [DT_SOCK] = EXT2_FT_SOCK,
    };
    return types[IFTODT(mode)];
}

/* An entry takes up the rest of its block unless the next, named `following`, fits there too. */
static void put_entry(struct wire_writer *blocks, const char *name,
                      const struct rootfs_inode *inode, const char *following)
{
    size_t room = CONTENTS_BLOCK_SIZE - blocks->size % CONTENTS_BLOCK_SIZE;
    size_t length = EXT2_DIR_REC_LEN(strlen(name));
    if (!following || length + EXT2_DIR_REC_LEN(strlen(following)) > room)
        length = room;
    size_t end = blocks->size + length;
    wire_put_u32(blocks, inode->number);
    wire_put_u16(blocks, length);
    wire_put_u8(blocks, strlen(name));
    wire_put_u8(blocks, entry_type(inode->mode));
    wire_put_raw(blocks, name, strlen(name));
    size_t padding = end - blocks->size;
    memset(wire_extend(blocks, padding), 0, padding);
}

static bool store(struct contents *contents, struct rootfs_inode *inode, const void *bytes,
                  size_t size, struct error *error)
{
    inode->size = size;
    inode->blocks = contents_reserve(contents, size);
    return contents_write(contents, inode->blocks, 0, bytes, size, error);
}

/* Not by ext2fs_link, which searches the whole directory for every entry that it adds. */
static bool store_directory(struct contents *contents, struct inventory *inventory,
                            struct rootfs_inode *directory, struct error *error)
{
    scoped_listing struct rootfs_listing listing = rootfs_list(directory);
    scoped_writer struct wire_writer blocks = {0};
    put_entry(&blocks, ".", directory, "..");
    put_entry(&blocks, "..", directory->parent ?: directory,
              listing.count ? listing.entries[0]->name : NULL);
    for (size_t index = 0; index < listing.count; index++) {
        const struct rootfs_entry *entry = listing.entries[index];
        enrol(inventory, entry->inode);
        put_entry(&blocks, entry->name, entry->inode,
                  index + 1 < listing.count ? listing.entries[index + 1]->name : NULL);
    }
    return store(contents, directory, blocks.data, blocks.size, error);
}

/* Numbers the inodes, and adds directories and long symbolic links to the contents. */
static bool take_inventory(struct rootfs *rootfs, struct inventory *inventory, struct error *error)
{
    enrol(inventory, rootfs->root);
    for (size_t index = 0; index < inventory->count; index++) {
        struct rootfs_inode *inode = inventory->inodes[index];
        if (S_ISDIR(inode->mode) && !store_directory(&rootfs->contents, inventory, inode, error))
            return false;
        if (S_ISLNK(inode->mode) && inode->size >= FAST_LINK_LIMIT &&
            !store(&rootfs->contents, inode, inode->target, inode->size, error))
            return false;
    }
    return true;
}

static bool check(errcode_t code, struct error *error)
{
    return code == 0 ||
           failure(error, "cannot write the image's filesystem: %s", error_message(code));
}

static struct ext2_super_block plan_filesystem(const struct contents *contents, uint32_t inodes)
{
    /*
     * Generous, as what stays unused is a hole: a block of attributes for each inode; the inode
     * tables, twice, since libext2fs drops a last group that could not hold its own; and for each
     * group its bitmaps and a share of the extent trees.
     */
    uint64_t spare =
        inodes + 2 * inodes / (CONTENTS_BLOCK_SIZE / INODE_SIZE) + contents->end / 4096 + 256;
    return (struct ext2_super_block){
        .s_rev_level = EXT2_DYNAMIC_REV,
        .s_log_block_size = 2,
        .s_blocks_count = contents->end + spare,
        .s_inodes_count = inodes,
        .s_inode_size = INODE_SIZE,
        .s_log_groups_per_flex = 4,
        .s_feature_compat = EXT2_FEATURE_COMPAT_EXT_ATTR | EXT4_FEATURE_COMPAT_SPARSE_SUPER2,
        .s_feature_incompat = EXT2_FEATURE_INCOMPAT_FILETYPE | EXT3_FEATURE_INCOMPAT_EXTENTS |
                              EXT4_FEATURE_INCOMPAT_FLEX_BG,
        .s_feature_ro_compat =
            EXT2_FEATURE_RO_COMPAT_SPARSE_SUPER | EXT2_FEATURE_RO_COMPAT_LARGE_FILE |
            EXT4_FEATURE_RO_COMPAT_DIR_NLINK | EXT4_FEATURE_RO_COMPAT_EXTRA_ISIZE,
    };
}

/* They land in blocks that were never written, and so need no clearing. */
static bool place_tables(ext2_filsys filesystem, const struct contents *contents,
                         struct error *error)
{
    ext2fs_mark_block_bitmap_range2(filesystem->block_map, CONTENTS_FIRST_BLOCK,
                                    contents->end - CONTENTS_FIRST_BLOCK);
    for (dgrp_t group = 0; group < filesystem->group_desc_count; group++) {
        blk64_t first;
        if (!check(ext2fs_alloc_range(filesystem, 0, contents->end,
                                      2 + filesystem->inode_blocks_per_group, &first),
                   error))
            return false;
        ext2fs_block_bitmap_loc_set(filesystem, group, first);
        ext2fs_inode_bitmap_loc_set(filesystem, group, first + 1);
        ext2fs_inode_table_loc_set(filesystem, group, first + 2);
    }
    for (ext2_ino_t reserved = 1; reserved < EXT2_GOOD_OLD_FIRST_INO; reserved++)
        ext2fs_mark_inode_bitmap2(filesystem->inode_map, reserved);
    return true;
}

static uint16_t count_links(const struct rootfs_inode *inode)
{
    if (!S_ISDIR(inode->mode))
        return inode->name_count;
    scoped_listing struct rootfs_listing listing = rootfs_list(inode);
    size_t count = 2;
    for (size_t index = 0; index < listing.count; index++)
        count += S_ISDIR(listing.entries[index]->inode->mode);
    return count <= EXT2_LINK_MAX ? count : 1; /* which stands for too many to count */
}

static struct ext2_inode_large encode_inode(const struct rootfs_inode *inode)
{
    /* Signed seconds, with two more bits that lie beside the nanoseconds. */
    int64_t seconds = MIN(MAX(inode->modified.tv_sec, INT32_MIN), INT32_MAX + (INT64_C(3) << 32));
    uint32_t extra = (uint32_t)inode->modified.tv_nsec << EXT4_EPOCH_BITS |
                     (uint32_t)((seconds - (int32_t)seconds) >> 32);
    struct ext2_inode_large encoded = {
        .i_mode = inode->mode,
        .i_uid = inode->uid,
        .i_gid = inode->gid,
        .osd2.linux2 = {.l_i_uid_high = inode->uid >> 16, .l_i_gid_high = inode->gid >> 16},
        .i_size = inode->size,
        .i_size_high = inode->size >> 32,
        .i_blocks = inode->blocks.count * (CONTENTS_BLOCK_SIZE / 512),
        .i_links_count = count_links(inode),
        .i_extra_isize = sizeof encoded - EXT2_GOOD_OLD_INODE_SIZE,
    };
    encoded.i_mtime = encoded.i_atime = encoded.i_ctime = seconds;
    encoded.i_mtime_extra = encoded.i_atime_extra = encoded.i_ctime_extra = extra;
    if (S_ISLNK(inode->mode) && inode->size < FAST_LINK_LIMIT)
        memcpy(encoded.i_block, inode->target, inode->size);
    if (S_ISCHR(inode->mode) || S_ISBLK(inode->mode)) {
        uint32_t low = minor(inode->device) & 0xff;
        encoded.i_block[1] = low | major(inode->device) << 8 | (minor(inode->device) - low) << 12;
    }
    return encoded;
}

static errcode_t map_blocks(ext2_filsys filesystem, const struct rootfs_inode *inode,
                            struct ext2_inode_large *encoded)
{
    ext2_extent_handle_t handle = NULL;
    errcode_t code =
        ext2fs_extent_open2(filesystem, inode->number, (struct ext2_inode *)encoded, &handle);
    for (uint64_t done = 0; code == 0 && done < inode->blocks.count; done += EXTENT_BLOCK_LIMIT) {
        struct ext2fs_extent extent = {
            .e_pblk = inode->blocks.first + done,
            .e_lblk = done,
            .e_len = MIN(inode->blocks.count - done, EXTENT_BLOCK_LIMIT),
        };
        code = ext2fs_extent_insert(handle, EXT2_EXTENT_INSERT_AFTER, &extent)
                   ?: ext2fs_extent_fix_parents(handle);
    }
    ext2fs_extent_free(handle);
    return code;
}

static errcode_t write_attributes(ext2_filsys filesystem, const struct rootfs_inode *inode)
{
    struct ext2_xattr_handle *handle;
    errcode_t code = ext2fs_xattrs_open(filesystem, inode->number, &handle);
    if (code != 0)
        return code;
    for (size_t index = 0; code == 0 && index < inode->attribute_count; index++) {
        const struct rootfs_attribute *attribute = &inode->attributes[index];
        code = ext2fs_xattr_set(handle, attribute->name, attribute->value, attribute->size);
    }
    ext2fs_xattrs_close(&handle);
    return code;
}

static bool write_inode(ext2_filsys filesystem, const struct rootfs_inode *inode,
                        struct error *error)
{
    struct ext2_inode_large encoded = encode_inode(inode);
    ext2fs_inode_alloc_stats2(filesystem, inode->number, 1, S_ISDIR(inode->mode));
    bool has_extents = S_ISREG(inode->mode) || inode->blocks.count > 0;
    return (!has_extents || check(map_blocks(filesystem, inode, &encoded), error)) &&
           check(ext2fs_write_inode_full(filesystem, inode->number, (struct ext2_inode *)&encoded,
                                         sizeof encoded),
                 error) &&
           (inode->attribute_count == 0 || check(write_attributes(filesystem, inode), error));
}

static bool finish(ext2_filsys filesystem, const struct contents *contents, struct error *error)
{
    /* Only now, so that no table lands on what a removed file may have left. */
    for (size_t index = 0; index < contents->released_count; index++)
        ext2fs_unmark_block_bitmap_range2(filesystem->block_map, contents->released[index].first,
                                          contents->released[index].count);
    if (!check(ext2fs_calculate_summary_stats(filesystem, false), error))
        return false;
    /* That sets this count too, but it must be zero where groups have no checksums. */
    for (dgrp_t group = 0; group < filesystem->group_desc_count; group++)
        ext2fs_bg_itable_unused_set(filesystem, group, 0);
    /* Nothing may depend on when it was made. Zero would stand for the present. */
    filesystem->now = filesystem->super->s_mkfs_time = filesystem->super->s_lastcheck = 1;
    /* Overlayfs tells its layers' file handles apart by this, and wants one that is not null. */
    memcpy(filesystem->super->s_uuid, "cordon oci image", sizeof filesystem->super->s_uuid);
    return true;
}

static void abandon(ext2_filsys *filesystem)
{
    if (*filesystem)
        ext2fs_free(*filesystem);
}

bool ext4_write(struct rootfs *rootfs, struct error *error)
{
    const struct contents *contents = &rootfs->contents;
    scoped(inventory_clear) struct inventory inventory = {0};
    if (!take_inventory(rootfs, &inventory, error))
        return false;
    initialize_ext2_error_table();
    struct ext2_super_block plan =
        plan_filesystem(contents, EXT2_GOOD_OLD_FIRST_INO + inventory.count);
    /* libext2fs takes a descriptor by its number, and closes it. */
    scoped_free char *copy = text_format("%d", fcntl(contents->fd, F_DUPFD_CLOEXEC, 0));
    scoped(abandon) ext2_filsys filesystem = NULL;
    if (!contents_extend(contents, plan.s_blocks_count, error) ||
        !check(ext2fs_initialize(copy, EXT2_FLAG_64BITS, &plan, unixfd_io_manager, &filesystem),
               error) ||
        !place_tables(filesystem, contents, error))
        return false;
    for (size_t index = 0; index < inventory.count; index++) {
        if (!write_inode(filesystem, inventory.inodes[index], error))
            return false;
    }
    if (!finish(filesystem, contents, error) ||
        !check(ext2fs_close2(filesystem, EXT2_FLAG_FLUSH_NO_SYNC), error))
        return false;
    filesystem = NULL; /* closing has freed it */
    return true;
}
