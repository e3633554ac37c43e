#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/path.h"
#include "vmm/shared/protocol/link.h"
#include "vmm/shared/protocol/tree.h"

enum {
    CHUNK_SIZE = 128 << 10
};

struct sender {
    int socket;
    int patience;
    bool broken; /* nothing more can be sent */
    struct link link;
    uint8_t *chunk;
};

static bool flush(struct sender *sender, struct error *error)
{
    while (sender->link.outbox.size > 0) {
        struct pollfd watched = {.fd = sender->socket, .events = POLLIN | POLLOUT};
        int ready = TEMP_FAILURE_RETRY(poll(&watched, 1, sender->patience));
        if (watched.revents != POLLOUT || link_flush(&sender->link, sender->socket) != LINK_OPEN) {
            sender->broken = true;
            errno = ready == 0 ? ETIMEDOUT : EPIPE;
            return failure_errno(error, "the copy was cut short");
        }
    }
    return true;
}

static bool put(struct sender *sender, enum tree_message type, const void *payload, size_t size,
                struct error *error)
{
    frame_put(&sender->link.outbox, type, payload, size);
    return sender->link.outbox.size < CHUNK_SIZE || flush(sender, error);
}

/* Where an entry is, and what it is called in the stream and in messages. */
struct place {
    int directory;
    const char *name;
    const char *path;
    int depth;
};

static bool put_entry(struct sender *sender, enum tree_message type, const struct place *place,
                      const struct stat *status, const char *target, struct error *error)
{
    scoped_writer struct wire_writer payload = {0};
    wire_put_text(&payload, place->depth == 0 ? "" : place->name);
    wire_put_u16(&payload, status->st_mode & TREE_PERMISSION_BITS);
    wire_put_u64(&payload, status->st_mtim.tv_sec);
    wire_put_u32(&payload, status->st_mtim.tv_nsec);
    wire_put_text(&payload, target);
    return put(sender, type, payload.data, payload.size, error);
}

static bool send_symlink(struct sender *sender, const struct place *place,
                         const struct stat *status, struct error *error)
{
    scoped_free char *target = allocate(PATH_MAX + 1, 1);
    if (readlinkat(place->directory, place->name, target, PATH_MAX) < 0)
        return path_failure("read", place->path, error);
    return put_entry(sender, TREE_SYMLINK, place, status, target, error);
}

static bool send_file(struct sender *sender, const struct place *place, const struct stat *status,
                      struct error *error)
{
    /* The flags are for when something else has taken the file's place since it was examined. */
    scoped_fd int fd = openat(place->directory, place->name,
                              O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return path_failure("read", place->path, error);
    if (!put_entry(sender, TREE_FILE, place, status, NULL, error))
        return false;
    for (ssize_t size; (size = TEMP_FAILURE_RETRY(read(fd, sender->chunk, CHUNK_SIZE))) != 0;) {
        if (size < 0)
            return path_failure("read", place->path, error);
        if (!put(sender, TREE_DATA, sender->chunk, size, error))
            return false;
    }
    return put(sender, TREE_CLOSE, NULL, 0, error);
}

static bool send_entry(struct sender *sender, const struct place *place, struct error *error);

static bool send_directory(struct sender *sender, const struct place *place,
                           const struct stat *status, struct error *error)
{
    if (place->depth == TREE_DEPTH_LIMIT)
        return failure(error, "directories are nested more than %d deep; copy a part of the tree",
                       TREE_DEPTH_LIMIT);
    int fd = openat(place->directory, place->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    scoped_directory DIR *directory = files_listing_of(fd);
    scoped_text_list struct text_list names = {0};
    for (const struct dirent *entry; directory && (entry = files_next_entry(directory));)
        text_list_add(&names, entry->d_name);
    if (!directory || errno != 0)
        return path_failure("read", place->path, error);
    text_list_sort(&names);
    if (!put_entry(sender, TREE_DIRECTORY, place, status, NULL, error))
        return false;
    for (size_t index = 0; index < names.count; index++) {
        scoped_free char *path = text_format("%s/%s", place->path, names.items[index]);
        struct place child = {fd, names.items[index], path, place->depth + 1};
        if (!send_entry(sender, &child, error))
            return false;
    }
    return put(sender, TREE_CLOSE, NULL, 0, error);
}

static bool send_entry(struct sender *sender, const struct place *place, struct error *error)
{
    struct stat status;
    if (fstatat(place->directory, place->name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return (errno == ENOENT && place->depth > 0) || path_failure("read", place->path, error);
    if (S_ISDIR(status.st_mode))
        return send_directory(sender, place, &status, error);
    if (S_ISREG(status.st_mode))
        return send_file(sender, place, &status, error);
    if (S_ISLNK(status.st_mode))
        return send_symlink(sender, place, &status, error);
    return place->depth > 0 ||
           failure(error, "%s is not a file, a directory or a symbolic link", place->path);
}

bool tree_send(int socket, const char *path, int patience, struct error *error)
{
    scoped_free uint8_t *chunk = allocate(CHUNK_SIZE, 1);
    struct sender sender = {.socket = socket, .patience = patience, .chunk = chunk};
    struct place root = {.directory = AT_FDCWD, .name = path, .path = path};
    bool sent = send_entry(&sender, &root, error) && put(&sender, TREE_END, NULL, 0, error) &&
                flush(&sender, error);
    if (!sent && !sender.broken) {
        scoped_writer struct wire_writer payload = {0};
        wire_put_text(&payload, error->message);
        link_put(&sender.link, TREE_FAILED, &payload);
        struct error ignored;
        flush(&sender, &ignored);
    }
    link_clear(&sender.link);
    return sent;
}
