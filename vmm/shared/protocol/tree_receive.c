/*
 * Why a hostile tree cannot escape: every operation takes one checked name, relative to a
 * directory that we hold open, and none follows a symbolic link. Files are always new, made under
 * a temporary name and renamed, so not even a hard link is written through.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/frame.h"
#include "vmm/base/io.h"
#include "vmm/base/units.h"
#include "vmm/shared/packs/blocks.h"
#include "vmm/shared/protocol/tree.h"

enum {
    NANOSECONDS_PER_SECOND = 1000000000,
    BLOCK_SIZE = 4096,
    SHOWN_LIMIT = 1024, /* bytes of the sender's text in a message */
};

struct receiver {
    int socket;
    int patience;
    const struct tree_destination *destination;
    char temporary_name[32];
    struct wire_writer buffer;
    struct frame frame; /* the latest */
    uint64_t space;     /* taken so far */
};

struct entry {
    uint32_t type;
    char name[NAME_MAX + 1];
    mode_t mode;
    struct timespec times[2];
    const char *target; /* valid until the next frame */
};

static bool malformed(struct error *error)
{
    return failure(error, "the copied tree is malformed");
}

static bool cannot_write(const char *path, struct error *error)
{
    int code = errno;
    scoped_free char *printable = text_printable(path, strnlen(path, SHOWN_LIMIT), false);
    errno = code;
    return failure_errno(error, "cannot write %s", printable);
}

/* In whole blocks, since that is what a single byte between two holes takes. */
static bool take_space(struct receiver *receiver, uint64_t size, struct error *error)
{
    uint64_t limit = receiver->destination->limit;
    receiver->space += roundup(size, BLOCK_SIZE);
    if (limit == 0 || receiver->space <= limit)
        return true;
    return refusal(error, EFBIG, "the copy was stopped, as it comes to more than %s",
                   units_format_size(limit).text);
}

static bool next_frame(struct receiver *receiver, struct error *error)
{
    struct frame *frame = &receiver->frame;
    if (!frame_receive(receiver->socket, receiver->patience, &receiver->buffer, frame, error))
        return failure_within(error, "the copy was cut short");
    if (frame->type != TREE_FAILED)
        return true;
    const char *text = wire_get_text(&frame->payload);
    scoped_free char *printable = text_printable(text, strnlen(text, SHOWN_LIMIT), false);
    return *printable ? failure(error, "%s", printable) : malformed(error);
}

static bool is_marker(const struct frame *frame, enum tree_message type)
{
    return frame->type == type && frame->payload.size == 0;
}

static bool is_component(const char *name)
{
    return name[0] && strlen(name) <= NAME_MAX && !strchr(name, '/') && !text_equal(name, ".") &&
           !text_equal(name, "..");
}

static bool decode_entry(struct frame *frame, bool first, struct entry *entry, struct error *error)
{
    *entry = (struct entry){.type = frame->type, .times[0].tv_nsec = UTIME_OMIT};
    const char *name = wire_get_text(&frame->payload);
    entry->mode = wire_get_u16(&frame->payload) & TREE_PERMISSION_BITS;
    entry->times[1].tv_sec = (time_t)wire_get_u64(&frame->payload);
    entry->times[1].tv_nsec = wire_get_u32(&frame->payload);
    entry->target = wire_get_text(&frame->payload);
    if (entry->type < TREE_FILE || entry->type > TREE_SYMLINK || !wire_finished(&frame->payload) ||
        (first ? name[0] != '\0' : !is_component(name)) ||
        entry->times[1].tv_nsec >= NANOSECONDS_PER_SECOND)
        return malformed(error);
    snprintf(entry->name, sizeof entry->name, "%s", name);
    return true;
}

/* `name` may be empty, for `fd` itself. A shared directory has one owner, and may refuse others. */
static bool give_away(const struct receiver *receiver, int fd, const char *name)
{
    const struct tree_destination *to = receiver->destination;
    return !to->give_away ||
           fchownat(fd, name, to->uid, to->gid, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) == 0 ||
           errno == EPERM;
}

static bool set_attributes(const struct receiver *receiver, int fd, const struct entry *entry)
{
    return give_away(receiver, fd, "") && fchmod(fd, entry->mode) == 0 &&
           futimens(fd, entry->times) == 0;
}

static bool make_file(struct receiver *receiver, int parent, const struct entry *entry,
                      const char *path, struct error *error)
{
    scoped_fd int fd =
        openat(parent, receiver->temporary_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return cannot_write(path, error);
    const struct wire_reader *data = &receiver->frame.payload;
    uint64_t size = 0;
    for (;; size += data->size) {
        if (!next_frame(receiver, error))
            return false;
        if (is_marker(&receiver->frame, TREE_CLOSE))
            break;
        if (receiver->frame.type != TREE_DATA || data->size == 0)
            return malformed(error);
        /* Skipping zeros keeps a sparse file sparse. They count as a block, so that they end. */
        bool hole = blocks_are_zeros(data->data, data->size);
        if (!take_space(receiver, hole ? BLOCK_SIZE : size % BLOCK_SIZE + data->size, error))
            return false;
        if (!hole && !io_write_at(fd, data->data, data->size, size, error)) {
            errno = error->code;
            return cannot_write(path, error);
        }
    }
    return (ftruncate(fd, (off_t)size) == 0 && set_attributes(receiver, fd, entry)) ||
           cannot_write(path, error);
}

static bool make_symlink(const struct receiver *receiver, int parent, const struct entry *entry,
                         const char *path, struct error *error)
{
    const char *name = receiver->temporary_name;
    return (symlinkat(entry->target, parent, name) == 0 && give_away(receiver, parent, name) &&
            utimensat(parent, name, entry->times, AT_SYMLINK_NOFOLLOW) == 0) ||
           cannot_write(path, error);
}

static bool receive_leaf(struct receiver *receiver, int parent, const struct entry *entry,
                         const char *path, struct error *error)
{
    struct stat existing;
    if (fstatat(parent, entry->name, &existing, AT_SYMLINK_NOFOLLOW) == 0 &&
        !S_ISREG(existing.st_mode) && !S_ISLNK(existing.st_mode)) {
        errno = S_ISDIR(existing.st_mode) ? EISDIR : EEXIST;
        return cannot_write(path, error);
    }
    bool made = entry->type == TREE_FILE ? make_file(receiver, parent, entry, path, error)
                                         : make_symlink(receiver, parent, entry, path, error);
    if (made && renameat(parent, receiver->temporary_name, parent, entry->name) < 0)
        made = cannot_write(path, error);
    if (!made)
        unlinkat(parent, receiver->temporary_name, 0);
    return made;
}

static bool receive_entry(struct receiver *receiver, int parent, const struct entry *entry,
                          const char *path, int depth, struct error *error)
{
    if (!take_space(receiver, BLOCK_SIZE, error))
        return false;
    if (entry->type != TREE_DIRECTORY)
        return receive_leaf(receiver, parent, entry, path, error);
    if (depth == TREE_DEPTH_LIMIT)
        return malformed(error);
    bool created = mkdirat(parent, entry->name, 0700) == 0;
    if (!created && errno != EEXIST)
        return cannot_write(path, error);
    scoped_fd int directory =
        openat(parent, entry->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (directory < 0)
        return cannot_write(path, error);
    while (next_frame(receiver, error)) {
        if (is_marker(&receiver->frame, TREE_CLOSE))
            return !created || set_attributes(receiver, directory, entry) ||
                   cannot_write(path, error);
        struct entry child;
        if (!decode_entry(&receiver->frame, false, &child, error))
            return false;
        scoped_free char *child_path = text_format("%s/%s", path, child.name);
        if (!receive_entry(receiver, directory, &child, child_path, depth + 1, error))
            return false;
    }
    return false;
}

/* The path that the first entry will have, by the rules of `cp -r`; or NULL. */
static char *choose_path(const struct tree_destination *destination, const struct entry *root,
                         struct error *error)
{
    const char *path = destination->path;
    struct stat status;
    bool exists = lstat(path, &status) == 0;
    if (exists && S_ISLNK(status.st_mode)) {
        error_set(error, "%s is a symbolic link; name what it points to, or remove it", path);
        return NULL;
    }
    if (exists && S_ISDIR(status.st_mode)) {
        scoped_free char *source = text_copy(destination->source);
        const char *name = basename(source);
        return text_format("%s/%s", path, is_component(name) ? name : ".");
    }
    bool names_directory = path[0] == '\0' || path[strlen(path) - 1] == '/';
    if (!exists && (errno != ENOENT || (names_directory && root->type != TREE_DIRECTORY))) {
        cannot_write(path, error);
        return NULL;
    }
    return text_copy(path);
}

static bool receive_tree(struct receiver *receiver, struct error *error)
{
    struct entry root;
    if (!next_frame(receiver, error) || !decode_entry(&receiver->frame, true, &root, error))
        return false;
    scoped_free char *path = choose_path(receiver->destination, &root, error);
    if (!path)
        return false;
    scoped_free char *for_name = text_copy(path);
    scoped_free char *for_parent = text_copy(path);
    snprintf(root.name, sizeof root.name, "%s", basename(for_name));
    scoped_fd int parent = open(dirname(for_parent), O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (parent < 0)
        return cannot_write(path, error);
    return receive_entry(receiver, parent, &root, path, 0, error) && next_frame(receiver, error) &&
           (is_marker(&receiver->frame, TREE_END) || malformed(error));
}

bool tree_receive(int socket, const struct tree_destination *destination, int patience,
                  struct error *error)
{
    struct receiver receiver = {.socket = socket, .patience = patience, .destination = destination};
    uint64_t random;
    io_random(&random, sizeof random);
    snprintf(receiver.temporary_name, sizeof receiver.temporary_name, ".cordon-%016" PRIx64,
             random);
    bool received = receive_tree(&receiver, error);
    wire_writer_clear(&receiver.buffer);
    return received;
}
