/*
 * The upper layer says what changed, and supplies whatever it holds. The merged view supplies the
 * contents of renamed directories. No other file can change without its name being in the upper
 * layer: the file server shows each hard link as a file of its own, so the overlay indexes none.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-init/branch/changes_overlay.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/frame.h"
#include "vmm/base/io.h"
#include "vmm/shared/protocol/changes.h"

struct sender {
    int socket;
    const struct changes_state *state;
    uint64_t *known;
    size_t known_count;
    struct text_list wanted; /* sorted */
    bool broken;             /* nothing more can be sent */
    struct wire_writer outbox;
    struct wire_writer payload;
};

/* A directory in both views. Either may lack it, and is then -1. */
struct place {
    int upper;
    int merged;
    const char *path;
    int depth;
    bool renamed;    /* a host directory shows through from another path */
    bool wanted;     /* the host asked for all that is in it */
    int64_t changed; /* its time of change */
    int64_t moved;   /* since when it has surely had this path */
};

struct entry {
    const char *name;
    int directory; /* one of its place's two */
    struct stat status;
    bool wanted;
    uint64_t stamp;
    int64_t moved; /* its place's */
    bool settled;
    enum changes_doubt doubt;
};

static int compare_stamps(const void *first, const void *second)
{
    uint64_t left = *(const uint64_t *)first, right = *(const uint64_t *)second;
    return (left > right) - (left < right);
}

static bool is_known(const struct sender *sender, uint64_t stamp)
{
    return stamp != 0 && sender->known_count > 0 &&
           bsearch(&stamp, sender->known, sender->known_count, sizeof stamp, compare_stamps);
}

static bool is_wanted(const struct sender *sender, const struct place *place, const char *name)
{
    if (place->wanted || text_equal(name, ".git"))
        return true;
    const struct text_list *wanted = &sender->wanted;
    scoped_free char *path = wanted->count > 0 ? text_format("%s%s", place->path, name) : NULL;
    return path && text_list_holds_sorted(wanted, path);
}

static bool is_settled(const struct entry *entry)
{
    return entry->stamp != 0 && changes_outlast(entry->status.st_ctim);
}

static bool flush(struct sender *sender, struct error *error)
{
    sender->broken = !io_write(sender->socket, sender->outbox.data, sender->outbox.size, error);
    sender->outbox.size = 0;
    return !sender->broken;
}

/* Sends the payload that has been gathered. */
static bool put(struct sender *sender, enum changes_message type, struct error *error)
{
    frame_put(&sender->outbox, type, sender->payload.data, sender->payload.size);
    sender->payload.size = 0;
    return sender->outbox.size < CHANGES_BLOCK_SIZE || flush(sender, error);
}

static enum changes_doubt find_doubt(const struct sender *sender, int upper, const char *name,
                                     const struct stat *status)
{
    const struct changes_state *state = sender->state;
    int64_t changed = changes_nanoseconds(status->st_ctim);
    if (S_ISLNK(status->st_mode))
        return CHANGES_SURE;
    if (state->doubted_since && changed >= state->doubted_since)
        return CHANGES_DOUBTED;
    enum changes_doubt mark =
        state->has_marks ? changes_find_mark(upper, name, status) : CHANGES_SURE;
    if (mark != CHANGES_SURE || !S_ISREG(status->st_mode))
        return mark;
    return (state->written_since && changed >= state->written_since) ||
                   changes_is_listed(&state->writers, name, status)
               ? CHANGES_BEING_WRITTEN
               : CHANGES_SURE;
}

static bool put_doubt(struct sender *sender, enum changes_doubt doubt, struct error *error)
{
    if (doubt == CHANGES_SURE)
        return true;
    wire_put_u8(&sender->payload, doubt);
    return put(sender, CHANGES_DOUBT, error);
}

static bool put_entry(struct sender *sender, enum changes_message type, const struct entry *entry,
                      const char *target, struct error *error)
{
    const struct stat *status = &entry->status;
    bool file = type == CHANGES_FILE || type == CHANGES_WITHHELD;
    if (!put_doubt(sender, entry->doubt, error))
        return false;
    wire_put_text(&sender->payload, entry->name);
    wire_put_u16(&sender->payload, status->st_mode & ACCESSPERMS);
    wire_put_u64(&sender->payload, file ? status->st_size : 0);
    wire_put_u64(&sender->payload, status->st_mtim.tv_sec);
    wire_put_u32(&sender->payload, status->st_mtim.tv_nsec);
    wire_put_text(&sender->payload, target);
    if (file || type == CHANGES_SYMLINK) {
        wire_put_u64(&sender->payload, entry->stamp);
        wire_put_u8(&sender->payload, entry->settled);
        wire_put_u64(&sender->payload, MAX(changes_nanoseconds(status->st_ctim), entry->moved));
    }
    return put(sender, type, error);
}

static bool cannot_read(const struct place *place, const char *name, struct error *error)
{
    return failure_errno(error, "cannot read %s%s in the sandbox", place->path, name);
}

static bool send_symlink(struct sender *sender, const struct place *place, struct entry *entry,
                         struct error *error)
{
    entry->settled = is_settled(entry);
    scoped_free char *target = allocate(PATH_MAX + 1, 1);
    if (readlinkat(entry->directory, entry->name, target, PATH_MAX) < 0)
        return errno == ENOENT || cannot_read(place, entry->name, error);
    return put_entry(sender, CHANGES_SYMLINK, entry, target, error);
}

/*
 * The first block from `offset` on that may hold data. On ext4 this also waits for a write that is
 * under way, which dated the file when it began.
 */
static off_t skip_hole(int fd, off_t offset, off_t size)
{
    off_t data = lseek(fd, offset, SEEK_DATA);
    if (data < 0)
        return errno == ENXIO ? size : offset;
    return data - data % CHANGES_BLOCK_SIZE;
}

/*
 * A store through a shared mapping dates the file only if the page was clean. So the clock must
 * have moved on before the pages are cleaned, and both before they are read.
 */
static bool settle_file(int fd, const struct entry *entry)
{
    return is_settled(entry) &&
           sync_file_range(fd, 0, 0,
                           SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE |
                               SYNC_FILE_RANGE_WAIT_AFTER) == 0;
}

static bool send_file(struct sender *sender, const struct place *place, struct entry *entry,
                      struct error *error)
{
    const char *name = entry->name;
    bool known = is_known(sender, entry->stamp);
    if (known || !entry->wanted) {
        entry->settled = known && is_settled(entry);
        return put_entry(sender, CHANGES_WITHHELD, entry, NULL, error);
    }
    /* The flags are for when something else has taken the file's place since it was examined. */
    scoped_fd int fd =
        openat(entry->directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT || cannot_read(place, name, error);
    entry->settled = settle_file(fd, entry);
    if (!put_entry(sender, CHANGES_FILE, entry, NULL, error))
        return false;
    off_t size = entry->status.st_size;
    for (off_t offset = 0; (offset = skip_hole(fd, offset, size)) < size;) {
        size_t length = MIN(size - offset, CHANGES_BLOCK_SIZE);
        wire_put_u64(&sender->payload, offset);
        uint8_t *block = memset(wire_extend(&sender->payload, length), 0, length);
        if (TEMP_FAILURE_RETRY(pread(fd, block, length, offset)) < 0)
            return cannot_read(place, name, error);
        if (block[0] == 0 && memcmp(block, block + 1, length - 1) == 0)
            sender->payload.size = 0;
        else if (!put(sender, CHANGES_DATA, error))
            return false;
        offset += (off_t)length;
    }
    return true;
}

static bool send_contents(struct sender *sender, const struct place *place, struct error *error);

static bool send_directory(struct sender *sender, const struct place *parent,
                           const struct entry *entry, struct error *error)
{
    const char *name = entry->name;
    if (parent->depth == CHANGES_DEPTH_LIMIT)
        return failure(error, "directories in the branch are nested more than %d deep; remove them",
                       CHANGES_DEPTH_LIMIT);
    scoped_free char *path = text_format("%s%s/", parent->path, name);
    scoped_fd int upper = overlay_open_directory(parent->upper, name);
    bool opaque = overlay_is_opaque(upper);
    scoped_free char *own_path = text_format("%s%s", parent->path, name);
    bool anchored = !opaque && overlay_is_anchored(upper, own_path);
    bool renamed = !opaque && !anchored && (parent->renamed || overlay_is_renamed(upper));
    scoped_fd int merged = overlay_open_directory(parent->merged, name);
    /* A move dates the directory and its new parent, but not the files in it. */
    int64_t changed = changes_nanoseconds(entry->status.st_ctim);
    int64_t moved = MAX(parent->moved, MIN(changed, parent->changed));
    struct place place = {upper,   merged,        path,    parent->depth + 1,
                          renamed, entry->wanted, changed, moved};
    if (renamed && merged < 0)
        return errno == ENOENT || errno == EACCES || cannot_read(parent, name, error);
    uint32_t type = anchored            ? CHANGES_ANCHORED_DIRECTORY
                    : opaque || renamed ? CHANGES_WHOLE_DIRECTORY
                                        : CHANGES_DIRECTORY;
    return put_entry(sender, type, entry, NULL, error) && send_contents(sender, &place, error) &&
           put(sender, CHANGES_CLOSE, error);
}

static bool send_entry(struct sender *sender, const struct place *place, const char *name,
                       struct error *error)
{
    struct entry entry = {.name = name,
                          .directory = place->upper,
                          .wanted = is_wanted(sender, place, name),
                          .moved = place->moved};
    if (fstatat(place->upper, name, &entry.status, AT_SYMLINK_NOFOLLOW) == 0) {
        entry.stamp = changes_stamp(&entry.status);
        if (!S_ISDIR(entry.status.st_mode))
            entry.doubt = find_doubt(sender, place->upper, name, &entry.status);
    } else {
        entry.directory = place->merged;
        /* A name may vanish meanwhile, and the host refuses those that its rules deny. */
        if (place->merged < 0 ||
            fstatat(place->merged, name, &entry.status, AT_SYMLINK_NOFOLLOW) < 0)
            return place->merged < 0 || errno == ENOENT || errno == EACCES ||
                   cannot_read(place, name, error);
    }
    if (S_ISDIR(entry.status.st_mode))
        return send_directory(sender, place, &entry, error);
    if (S_ISREG(entry.status.st_mode))
        return send_file(sender, place, &entry, error);
    if (S_ISLNK(entry.status.st_mode))
        return send_symlink(sender, place, &entry, error);
    return put_entry(sender, CHANGES_REMOVED, &entry, NULL, error);
}

static bool send_contents(struct sender *sender, const struct place *place, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    if ((place->upper >= 0 && !overlay_list(place->upper, &names)) ||
        (place->renamed && !overlay_list(place->merged, &names)))
        return cannot_read(place, ".", error);
    for (size_t index = 0; index < names.count; index++) {
        bool repeated = index > 0 && text_equal(names.items[index], names.items[index - 1]);
        if (!repeated && !send_entry(sender, place, names.items[index], error))
            return false;
    }
    struct stat status;
    return !(sender->state->has_marks || sender->state->doubted_since) ||
           fstat(place->upper, &status) < 0 ||
           put_doubt(sender, find_doubt(sender, place->upper, ".", &status), error);
}

static void sender_clear(struct sender *sender)
{
    free(sender->known);
    text_list_clear(&sender->wanted);
    wire_writer_clear(&sender->outbox);
    wire_writer_clear(&sender->payload);
}

static bool send_all(struct sender *sender, int upper, int merged, bool wanted, struct error *error)
{
    scoped_fd int view = overlay_open_view(merged);
    struct stat status;
    struct place root = {.upper = upper, .merged = view, .path = "", .wanted = wanted};
    root.changed = fstat(upper, &status) == 0 ? changes_nanoseconds(status.st_ctim) : INT64_MAX;
    bool sent = send_contents(sender, &root, error) && put(sender, CHANGES_END, error) &&
                flush(sender, error);
    if (!sent && !sender->broken) {
        struct error ignored;
        sender->payload.size = 0;
        wire_put_text(&sender->payload, error->message);
        if (put(sender, CHANGES_FAILED, &ignored))
            flush(sender, &ignored);
    }
    return sent;
}

static bool receive_wish(struct sender *sender, struct error *error)
{
    scoped_writer struct wire_writer buffer = {0};
    for (struct frame frame = {0}; frame.type != CHANGES_END;) {
        if (!frame_receive(sender->socket, -1, &buffer, &frame, error))
            return false;
        if (frame.type == CHANGES_WANTED)
            text_list_add(&sender->wanted, wire_get_text(&frame.payload));
        while (frame.type == CHANGES_KNOWN && frame.payload.size >= sizeof *sender->known)
            *array_append(sender->known, sender->known_count) = wire_get_u64(&frame.payload);
    }
    text_list_sort(&sender->wanted);
    return true;
}

bool changes_list(int socket, int upper, int merged, bool selective,
                  const struct changes_state *state, struct error *error)
{
    scoped(sender_clear) struct sender sender = {.socket = socket, .state = state};
    wire_put_u64(&sender.payload, state->delivery);
    wire_put_u32(&sender.payload, state->user);
    wire_put_u32(&sender.payload, state->group);
    return receive_wish(&sender, error) && put(&sender, CHANGES_STATE, error) &&
           send_all(&sender, upper, merged, !selective || text_list_contains(&sender.wanted, ""),
                    error);
}
