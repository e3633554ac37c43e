#include "images/oci/confined/unpack.h"

#include <archive_entry.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "images/oci/confined/tarball.h"
#include "vmm/base/text.h"

#define WHITEOUT ".wh."
#define OPAQUE_WHITEOUT ".wh..wh..opq"
#define OVERLAY_ATTRIBUTES "trusted.overlay."

enum {
    MAJOR_LIMIT = (1 << 12) - 1,
    MINOR_LIMIT = (1 << 20) - 1,
};

static bool refuse_archive(struct archive *archive, struct error *error)
{
    return failure(error, "%s", archive_error_string(archive) ?: "the archive is damaged");
}

/* The name under which an attribute is stored, or NULL if it is left out. Allocated. */
static char *translate_attribute(const char *name)
{
    /* The guest's root is an overlay, which would obey these. Escaped, it shows them instead. */
    if (text_starts_with(name, OVERLAY_ATTRIBUTES))
        return text_format(OVERLAY_ATTRIBUTES "overlay.%s", name + strlen(OVERLAY_ATTRIBUTES));
    /* An SELinux label describes the machine that made the image. */
    bool known = text_starts_with(name, "user.") || text_starts_with(name, "trusted.") ||
                 (text_starts_with(name, "security.") && !text_equal(name, "security.selinux")) ||
                 text_equal(name, "system.posix_acl_access") ||
                 text_equal(name, "system.posix_acl_default");
    return known && strchr(name, '.')[1] ? text_copy(name) : NULL;
}

static bool copy_metadata(struct rootfs *rootfs, struct archive_entry *entry,
                          struct rootfs_inode *inode, struct error *error)
{
    uint64_t uid = archive_entry_uid(entry);
    uint64_t gid = archive_entry_gid(entry);
    if (uid >= UINT32_MAX || gid >= UINT32_MAX)
        return failure(error, "its owner is out of range");
    inode->uid = uid;
    inode->gid = gid;
    inode->mode = (inode->mode & S_IFMT) |
                  (S_ISLNK(inode->mode) ? ACCESSPERMS : archive_entry_perm(entry) & ALLPERMS);
    inode->modified =
        (struct timespec){archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)};

    const char *name;
    const void *value;
    size_t size;
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK) {
        scoped_free char *stored = translate_attribute(name);
        if (stored && !rootfs_set_attribute(rootfs, inode, stored, value, size, error))
            return false;
    }
    return true;
}

static bool copy_contents(struct rootfs *rootfs, struct archive *archive,
                          const struct rootfs_inode *inode, struct error *error)
{
    for (uint64_t end = 0; inode->size > 0;) {
        const void *bytes;
        size_t size;
        la_int64_t start;
        int status = archive_read_data_block(archive, &bytes, &size, &start);
        if (status == ARCHIVE_EOF)
            break;
        if (status != ARCHIVE_OK)
            return refuse_archive(archive, error);
        /* The map of a sparse file is the archive's word too. */
        uint64_t offset = start;
        if (size > 0 && (offset < end || offset > inode->size || size > inode->size - offset))
            return failure(error, "its contents do not fit its size");
        if (!contents_write(&rootfs->contents, inode->blocks, offset, bytes, size, error))
            return false;
        end = size > 0 ? offset + size : end;
    }
    return true;
}

static bool add_entry(struct rootfs *rootfs, struct archive *archive, struct archive_entry *entry,
                      const char *path, struct error *error)
{
    if (archive_entry_hardlink(entry))
        return rootfs_add_hard_link(rootfs, path, archive_entry_hardlink(entry), error);
    mode_t type = archive_entry_filetype(entry);
    struct rootfs_inode *inode = rootfs_add(rootfs, path, type, error);
    if (!inode || !copy_metadata(rootfs, entry, inode, error))
        return false;
    switch (type) {
    case S_IFREG:
        return rootfs_set_size(rootfs, inode, archive_entry_size(entry), error) &&
               copy_contents(rootfs, archive, inode, error);
    case S_IFLNK:
        return rootfs_set_target(rootfs, inode, archive_entry_symlink(entry) ?: "", error);
    case S_IFCHR:
    case S_IFBLK:
        inode->device = archive_entry_rdev(entry);
        return (major(inode->device) <= MAJOR_LIMIT && minor(inode->device) <= MINOR_LIMIT) ||
               failure(error, "its device number is out of range");
    case S_IFDIR:
    case S_IFIFO:
    case S_IFSOCK:
        return true;
    default:
        return failure(error, "it is of an unknown type");
    }
}

/* Where the first name in `path` that starts as a whiteout's does begins, or NULL. */
static const char *find_whiteout(const char *path)
{
    const char *inner = strstr(path, "/" WHITEOUT);
    return text_starts_with(path, WHITEOUT) ? path : inner ? inner + 1 : NULL;
}

static bool apply_whiteout(struct rootfs *rootfs, const char *path, const char *whiteout,
                           struct error *error)
{
    scoped_free char *directory = text_format("%.*s", (int)(whiteout - path), path);
    scoped_free char *name = text_format("%.*s", (int)strcspn(whiteout, "/"), whiteout);
    /* No name in the tree starts as a whiteout's does, so aufs's .wh..wh.plnk removes nothing. */
    return rootfs_white_out(rootfs, directory,
                            text_equal(name, OPAQUE_WHITEOUT) ? NULL : name + strlen(WHITEOUT),
                            error);
}

/* `*entry` is NULL at the end. */
static bool next_entry(struct archive *archive, struct archive_entry **entry, struct error *error)
{
    int status = archive_read_next_header(archive, entry);
    if (status == ARCHIVE_EOF) {
        *entry = NULL;
        return true;
    }
    /* We stay in the C locale, where libarchive keeps a name's bytes and warns if not ASCII. */
    if (status != ARCHIVE_OK && (status != ARCHIVE_WARN || archive_errno(archive) != EILSEQ))
        return refuse_archive(archive, error);
    return archive_entry_pathname(*entry) || failure(error, "an entry has no name");
}

static bool read_entries(struct rootfs *rootfs, struct archive *archive, bool layer,
                         struct error *error)
{
    for (struct archive_entry *entry; next_entry(archive, &entry, error);) {
        if (!entry)
            return true;
        const char *path = archive_entry_pathname(entry);
        const char *whiteout = layer ? find_whiteout(path) : NULL;
        if (whiteout ? !apply_whiteout(rootfs, path, whiteout, error)
                     : !add_entry(rootfs, archive, entry, path, error))
            return failure_within(error, "%.200s", path);
    }
    return false;
}

static bool read_tarball(struct rootfs *rootfs, struct slice source, const char *diff_id,
                         struct error *error)
{
    scoped(tarball_cleanup) struct tarball *tarball =
        tarball_open(source, diff_id, rootfs->byte_limit, error);
    if (!tarball)
        return false;
    rootfs->layer++;
    if (read_entries(rootfs, tarball_entries(tarball), diff_id != NULL, error))
        return tarball_finish(tarball, error);
    tarball_explain(tarball, error);
    return false;
}

bool unpack_layer(struct rootfs *rootfs, struct slice layer, const char *diff_id,
                  struct error *error)
{
    return read_tarball(rootfs, layer, diff_id, error);
}

bool unpack_archive(struct rootfs *rootfs, int fd, struct error *error)
{
    return read_tarball(rootfs, (struct slice){fd, 0, SLICE_STREAM}, NULL, error);
}

struct directory_reader {
    struct archive *archive;
    struct archive_entry_linkresolver *links;
};

static void close_directory_reader(struct directory_reader *reader)
{
    archive_entry_linkresolver_free(reader->links);
    archive_read_free(reader->archive);
}

/* Makes an entry that was read from the disk what it would be in an archive of the root. */
static void relocate(const struct directory_reader *reader, struct archive_entry *entry,
                     size_t root_length)
{
    scoped_free char *path = text_format("./%s", archive_entry_pathname(entry) + root_length);
    archive_entry_copy_pathname(entry, path);
    if (archive_entry_uid(entry) == geteuid())
        archive_entry_set_uid(entry, 0);
    if (archive_entry_gid(entry) == getegid())
        archive_entry_set_gid(entry, 0);
    struct archive_entry *deferred;
    archive_entry_linkify(reader->links, &entry, &deferred);
}

bool unpack_directory(struct rootfs *rootfs, const char *path, struct error *error)
{
    scoped_free char *root = realpath(path, NULL);
    if (!root)
        return failure_errno(error, "cannot find it");
    scoped(close_directory_reader) struct directory_reader reader = {
        archive_read_disk_new(), archive_entry_linkresolver_new()};
    archive_entry_linkresolver_set_strategy(reader.links, ARCHIVE_FORMAT_TAR);
    archive_read_disk_set_symlink_physical(reader.archive);
    archive_read_disk_set_behavior(reader.archive, ARCHIVE_READDISK_NO_TRAVERSE_MOUNTS |
                                                       ARCHIVE_READDISK_NO_FFLAGS |
                                                       ARCHIVE_READDISK_NO_ACL);
    if (archive_read_disk_open(reader.archive, root) != ARCHIVE_OK)
        return refuse_archive(reader.archive, error);
    for (struct archive_entry *entry; next_entry(reader.archive, &entry, error);) {
        if (!entry)
            return true;
        archive_read_disk_descend(reader.archive);
        relocate(&reader, entry, strlen(root));
        if (!add_entry(rootfs, reader.archive, entry, archive_entry_pathname(entry), error))
            return failure_within(error, "%.200s", archive_entry_pathname(entry));
    }
    return false;
}
