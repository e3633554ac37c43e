#include "guest-init/files/file_requests.h"

#include <errno.h>
#include <sys/stat.h>

#include "guest-init/files/move.h"
#include "guest-init/files/places.h"
#include "guest-init/files/transfers.h"
#include "guest-init/files/usage.h"
#include "guest-init/files/watch.h"
#include "guest-init/system/replies.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/frame.h"
#include "vmm/base/io.h"

/* What follows the place; each request has its own part of it. */
struct details {
    uint32_t depth;
    const char *destination;
    uint64_t offset;
    struct text_list metadata;
    bool recursive;
    uint64_t watcher;
};

static void details_clear(struct details *details)
{
    text_list_clear(&details->metadata);
}

static void get_details(enum init_message type, struct wire_reader *payload,
                        struct details *details)
{
    if (type == INIT_FILE_LIST)
        details->depth = wire_get_u32(payload);
    if (type == INIT_FILE_MOVE)
        details->destination = wire_get_text(payload);
    if (type == INIT_FILE_READ)
        details->offset = wire_get_u64(payload);
    if (type == INIT_FILE_WRITE)
        wire_get_text_list(payload, &details->metadata);
    if (type == INIT_FILE_WATCH) {
        details->recursive = wire_get_u8(payload);
        details->watcher = wire_get_u64(payload);
    }
}

struct listing {
    int socket;
    struct describer describer;
    struct wire_writer frames; /* sent in batches, as each write is costly */
    size_t count;
};

static void listing_clear(struct listing *listing)
{
    wire_writer_clear(&listing->frames);
}

static bool flush_listing(struct listing *listing, struct error *error)
{
    size_t size = listing->frames.size;
    listing->frames.size = 0;
    return io_write(listing->socket, listing->frames.data, size, error);
}

static bool list_names(struct listing *listing, const char *directory,
                       const struct text_list *names, uint32_t depth, struct error *error)
{
    for (size_t index = 0; index < names->count; index++) {
        scoped_free char *path = place_join(directory, names->items[index]);
        scoped_writer struct wire_writer payload = {0};
        /* Files come and go meanwhile. */
        if (!place_describe(&listing->describer, path, &payload))
            continue;
        if (++listing->count > INIT_LISTING_LIMIT)
            return refusal(error, EMFILE,
                           "there are more than %d files to list; ask for less depth",
                           INIT_LISTING_LIMIT);
        frame_put(&listing->frames, INIT_FILE, payload.data, payload.size);
        if (listing->frames.size >= INIT_PIECE_SIZE && !flush_listing(listing, error))
            return false;
        struct stat status;
        scoped_text_list struct text_list below = {0};
        if (depth > 1 && lstat(path, &status) == 0 && S_ISDIR(status.st_mode) &&
            files_list(path, &below, error) && !list_names(listing, path, &below, depth - 1, error))
            return false;
    }
    return true;
}

static bool list(int socket, const char *path, uint32_t depth, struct error *error)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return failure_errno(error, "cannot list %s", path);
    scoped_text_list struct text_list names = {0};
    scoped(listing_clear) struct listing listing = {.socket = socket};
    if (!files_list(path, &names, error) || !list_names(&listing, path, &names, depth, error))
        return false;
    frame_put(&listing.frames, INIT_DONE, NULL, 0);
    return flush_listing(&listing, error);
}

static bool make_directory(int socket, const char *path, struct error *error)
{
    if (!place_make_parents(path, error))
        return false;
    if (mkdir(path, 0755) == 0)
        return place_send(socket, path, error);
    struct stat status;
    if (errno == EEXIST)
        errno = stat(path, &status) == 0 && S_ISDIR(status.st_mode) ? EEXIST : ENOTDIR;
    return failure_errno(error, "cannot make the directory %s", path);
}

static bool move(int socket, const char *source, const char *destination, struct error *error)
{
    struct stat status;
    if (lstat(source, &status) < 0)
        return failure_errno(error, "cannot move %s", source);
    return place_make_parents(destination, error) && move_anywhere(source, destination, error) &&
           place_send(socket, destination, error);
}

static bool remove_tree(int socket, const char *given, const char *path, struct error *error)
{
    /* These are what a caller's unset variable comes to. */
    if (!*given || text_equal(path, "/"))
        return refusal(error, EINVAL, "refusing to remove %s; name what is to go", path);
    return files_remove_tree(path, error) && frame_send(socket, INIT_DONE, NULL, error);
}

static bool serve_place(int socket, enum init_message type, const char *given,
                        const struct details *details, const struct user *user, struct error *error)
{
    scoped_free char *path = place_resolve(given, user);
    scoped_free char *destination = place_resolve(details->destination ?: "/", user);
    switch (type) {
    case INIT_FILE_LIST:
        return list(socket, path, details->depth, error);
    case INIT_FILE_MAKE_DIRECTORY:
        return make_directory(socket, path, error);
    case INIT_FILE_MOVE:
        return move(socket, path, destination, error);
    case INIT_FILE_REMOVE:
        return remove_tree(socket, given, path, error);
    case INIT_FILE_READ:
        return transfer_out(socket, path, details->offset, error);
    case INIT_FILE_WRITE:
        return transfer_in(socket, path, &details->metadata, error);
    case INIT_FILE_WATCH:
        return watch_serve(socket, path, details->recursive, details->watcher, error);
    default:
        return place_send(socket, path, error);
    }
}

bool file_requests_serve(int socket, enum init_message type, struct wire_reader payload,
                         bool has_workspace, struct error *error)
{
    if (type == INIT_MEASURE)
        return replies_check_decoded(&payload, error) && usage_send(socket, error);
    if (type == INIT_FILE_COLLECT) {
        uint64_t watcher = wire_get_u64(&payload);
        bool last = wire_get_u8(&payload);
        return replies_check_decoded(&payload, error) &&
               watch_collect(socket, watcher, last, error);
    }
    struct guest_place place;
    place.user = wire_get_text(&payload);
    place.privileged = wire_get_u8(&payload);
    place.path = wire_get_text(&payload);
    scoped(details_clear) struct details details = {0};
    get_details(type, &payload, &details);
    scoped_user struct user user = {0};
    return replies_check_decoded(&payload, error) &&
           place_assume_user(&place, has_workspace, &user, error) &&
           serve_place(socket, type, place.path, &details, &user, error);
}
