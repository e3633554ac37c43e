/*
 * The directory is walked here, because in the jail's user namespace other users' files would lose
 * their owners. Nothing in it is parsed: it goes to the builder as a tar archive.
 */
#include "images/oci/directory.h"

#include <archive.h>
#include <archive_entry.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    PIECE = 128 * 1024
};

struct walk {
    struct archive *disk, *tar;
    struct archive_entry_linkresolver *links;
    struct builder *builder;
    bool stopped;         /* nothing more is sent */
    struct error refusal; /* the builder's, if that is why */
    char piece[PIECE];
};

static void walk_close(struct walk *walk)
{
    walk->stopped = true;
    archive_write_free(walk->tar);
    archive_entry_linkresolver_free(walk->links);
    archive_read_free(walk->disk);
}

static la_ssize_t send_piece(struct archive *tar, void *context, const void *bytes, size_t size)
{
    (void)tar;
    struct walk *walk = context;
    walk->stopped =
        walk->stopped || !builder_send(walk->builder, BUILD_DATA, bytes, size, &walk->refusal);
    return walk->stopped ? -1 : (la_ssize_t)size;
}

static bool refuse(const struct walk *walk, struct archive *archive, struct error *error)
{
    return failure(error, "%s",
                   walk->stopped ? walk->refusal.message
                                 : archive_error_string(archive) ?: "it cannot be read");
}

/* Makes an entry that was read from the disk what it would be in an archive of the root. */
static void relocate(const struct walk *walk, struct archive_entry *entry, size_t root_length)
{
    scoped_free char *path = text_format("./%s", archive_entry_pathname(entry) + root_length);
    archive_entry_copy_pathname(entry, path);
    if (archive_entry_uid(entry) == geteuid())
        archive_entry_set_uid(entry, 0);
    if (archive_entry_gid(entry) == getegid())
        archive_entry_set_gid(entry, 0);
    archive_entry_unset_atime(entry);
    archive_entry_unset_ctime(entry);
    if (archive_entry_filetype(entry) == AE_IFSOCK) {
        archive_entry_set_filetype(entry, AE_IFIFO);
        archive_entry_xattr_add_entry(entry, BUILD_SOCKET_ATTRIBUTE, "y", 1);
    }
    struct archive_entry *deferred;
    archive_entry_linkify(walk->links, &entry, &deferred);
}

static bool send_entry(struct walk *walk, struct archive_entry *entry, struct error *error)
{
    if (archive_write_header(walk->tar, entry) < ARCHIVE_WARN)
        return refuse(walk, walk->tar, error);
    if (archive_entry_filetype(entry) != AE_IFREG || archive_entry_size(entry) == 0)
        return true;
    if ((uint64_t)archive_entry_size(entry) > walk->builder->depot->byte_limit)
        return unpacking_refuse_size(walk->builder->depot->byte_limit, error);
    for (la_ssize_t size; (size = archive_read_data(walk->disk, walk->piece, PIECE)) != 0;) {
        if (size < 0 || archive_write_data(walk->tar, walk->piece, size) < 0)
            return refuse(walk, size < 0 ? walk->disk : walk->tar, error);
    }
    return true;
}

bool directory_send(struct builder *builder, const char *path, struct error *error)
{
    scoped_free char *root = realpath(path, NULL);
    if (!root)
        return failure_errno(error, "cannot find it");
    scoped(walk_close) struct walk walk = {.disk = archive_read_disk_new(),
                                           .tar = archive_write_new(),
                                           .links = archive_entry_linkresolver_new(),
                                           .builder = builder};
    archive_entry_linkresolver_set_strategy(walk.links, ARCHIVE_FORMAT_TAR);
    archive_read_disk_set_symlink_physical(walk.disk);
    archive_read_disk_set_behavior(walk.disk, ARCHIVE_READDISK_NO_TRAVERSE_MOUNTS |
                                                  ARCHIVE_READDISK_NO_FFLAGS |
                                                  ARCHIVE_READDISK_NO_ACL);
    archive_write_set_format_pax(walk.tar);
    archive_write_set_options(walk.tar, "hdrcharset=BINARY,xattrheader=LIBARCHIVE");
    archive_write_set_bytes_per_block(walk.tar, PIECE);
    if (!builder_send(builder, BUILD_ARCHIVE, NULL, 0, error))
        return false;
    if (archive_write_open(walk.tar, &walk, NULL, send_piece, NULL) != ARCHIVE_OK)
        return refuse(&walk, walk.tar, error);
    int status = archive_read_disk_open(walk.disk, root);
    for (struct archive_entry *entry;
         status == ARCHIVE_OK &&
         (status = archive_read_next_header(walk.disk, &entry)) == ARCHIVE_OK;) {
        archive_read_disk_descend(walk.disk);
        relocate(&walk, entry, strlen(root));
        /* The builder names the entry that it refuses, which may be an earlier one. */
        if (!send_entry(&walk, entry, error))
            return walk.stopped ? false
                                : failure_within(error, "%.200s", archive_entry_pathname(entry));
    }
    if (status != ARCHIVE_EOF)
        return refuse(&walk, walk.disk, error);
    return archive_write_close(walk.tar) == ARCHIVE_OK ? builder_end(builder, error)
                                                       : refuse(&walk, walk.tar, error);
}
