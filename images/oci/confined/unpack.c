#include "images/oci/confined/unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "images/oci/documents/unpacking.h"
#include "vmm/base/frame.h"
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
        if (S_ISFIFO(inode->mode) && text_equal(name, BUILD_SOCKET_ATTRIBUTE))
            inode->mode = S_IFSOCK | (inode->mode & ALLPERMS);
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

struct source {
    int channel;
    struct wire_writer buffer;
    bool ended;
    struct archive *archive;
};

static void source_close(struct source *source)
{
    archive_read_free(source->archive);
    wire_writer_clear(&source->buffer);
}

/* If the channel fails, nobody is left to hear why. */
static la_ssize_t read_source(struct archive *archive, void *context, const void **bytes)
{
    (void)archive;
    struct source *source = context;
    struct frame frame = {.type = BUILD_END};
    struct error unheard;
    if (!source->ended && !frame_receive(source->channel, -1, &source->buffer, &frame, &unheard))
        return -1;
    source->ended = frame.type == BUILD_END;
    *bytes = frame.payload.data;
    return (la_ssize_t)frame.payload.size;
}

bool unpack_archive(struct rootfs *rootfs, int channel, bool layer, struct error *error)
{
    scoped(source_close) struct source source = {.channel = channel, .archive = archive_read_new()};
    archive_read_support_format_tar(source.archive);
    archive_read_support_format_empty(source.archive);
    if (archive_read_open(source.archive, &source, NULL, read_source, NULL) != ARCHIVE_OK)
        return failure(error,
                       "it is not a tar archive, plain or compressed by gzip, zstd, xz or bzip2");
    rootfs->layer++;
    if (!read_entries(rootfs, source.archive, layer, error))
        return false;
    for (const void *rest; read_source(source.archive, &source, &rest) > 0;)
        continue;
    return true;
}
