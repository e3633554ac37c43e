#include "guest-init/files/watch.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-init/files/places.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/frame.h"
#include "vmm/base/io.h"
#include "vmm/base/relay.h"
#include "vmm/base/unix_socket.h"
#include "vmm/shared/protocol/protocol.h"

enum {
    EVENTS = IN_CREATE | IN_MOVED_TO | IN_MODIFY | IN_DELETE | IN_MOVED_FROM | IN_ATTRIB |
             IN_DELETE_SELF | IN_ONLYDIR | IN_EXCL_UNLINK,
    KEPT_LIMIT = 4 << 20, /* bytes of changes that nobody has collected */
    READ_SIZE = 64 << 10,
};

struct watch {
    int inotify;
    const char *root;
    bool recursive;
    /* By watch descriptor: the directory's name with a final slash, empty for the root; or NULL. */
    char **prefixes;
    size_t prefix_count;
    struct describer describer;
    struct wire_writer frames;
    bool overflowed;
};

static void watch_clear(struct watch *watch)
{
    close_fd(&watch->inotify);
    for (size_t index = 0; index < watch->prefix_count; index++)
        free(watch->prefixes[index]);
    free(watch->prefixes);
    wire_writer_clear(&watch->frames);
}

static void record(struct watch *watch, enum guest_change_kind kind, const char *name)
{
    watch->overflowed |= watch->frames.size > KEPT_LIMIT;
    if (watch->overflowed)
        return;
    scoped_writer struct wire_writer payload = {0};
    scoped_free char *path = place_join(watch->root, name);
    wire_put_u8(&payload, kind);
    wire_put_text(&payload, name);
    if (kind != GUEST_CHANGE_REMOVE && kind != GUEST_CHANGE_RENAME)
        place_describe(&watch->describer, path, &payload);
    frame_put(&watch->frames, INIT_FILE_CHANGE, payload.data, payload.size);
}

/* A directory that is `fresh` may have been filled before it was watched, so that is reported. */
static bool add_directory(struct watch *watch, const char *prefix, bool fresh, struct error *error)
{
    scoped_free char *path = *prefix ? place_join(watch->root, prefix) : text_copy(watch->root);
    int descriptor = inotify_add_watch(watch->inotify, path, EVENTS);
    /* Below the root, directories come and go meanwhile. */
    if (descriptor < 0)
        return (*prefix && errno != ENOSPC) || failure_errno(error, "cannot watch %s", path);
    while (watch->prefix_count <= (size_t)descriptor)
        *array_append(watch->prefixes, watch->prefix_count) = NULL;
    text_replace(&watch->prefixes[descriptor], prefix);

    scoped_text_list struct text_list names = {0};
    if (!watch->recursive || !files_list(path, &names, error))
        return true;
    for (size_t index = 0; index < names.count; index++) {
        scoped_free char *name = text_format("%s%s", prefix, names.items[index]);
        scoped_free char *below = text_format("%s/", name);
        scoped_free char *entry = place_join(watch->root, name);
        if (fresh)
            record(watch, GUEST_CHANGE_CREATE, name);
        struct stat status;
        if (lstat(entry, &status) == 0 && S_ISDIR(status.st_mode) &&
            !add_directory(watch, below, fresh, error))
            return false;
    }
    return true;
}

static void forget_directories(struct watch *watch, const char *prefix)
{
    for (size_t index = 0; index < watch->prefix_count; index++) {
        if (watch->prefixes[index] && text_starts_with(watch->prefixes[index], prefix)) {
            inotify_rm_watch(watch->inotify, (int)index);
            free_pointer(&watch->prefixes[index]);
        }
    }
}

static enum guest_change_kind kind_of(uint32_t mask)
{
    if (mask & (IN_CREATE | IN_MOVED_TO))
        return GUEST_CHANGE_CREATE;
    if (mask & IN_MODIFY)
        return GUEST_CHANGE_WRITE;
    if (mask & IN_MOVED_FROM)
        return GUEST_CHANGE_RENAME;
    return mask & IN_ATTRIB ? GUEST_CHANGE_ATTRIBUTES : GUEST_CHANGE_REMOVE;
}

static bool take_event(struct watch *watch, const struct inotify_event *event, struct error *error)
{
    watch->overflowed |= (event->mask & IN_Q_OVERFLOW) != 0;
    if ((size_t)event->wd >= watch->prefix_count || !watch->prefixes[event->wd])
        return true;
    const char *prefix = watch->prefixes[event->wd];
    if ((event->mask & IN_DELETE_SELF) && !*prefix)
        record(watch, GUEST_CHANGE_REMOVE, ".");
    if (event->mask & IN_IGNORED)
        free_pointer(&watch->prefixes[event->wd]);
    /* What happens to a directory itself is also told by its parent. */
    if (event->len == 0)
        return true;
    scoped_free char *name = text_format("%s%s", prefix, event->name);
    enum guest_change_kind kind = kind_of(event->mask);
    record(watch, kind, name);
    if (!watch->recursive || !(event->mask & IN_ISDIR))
        return true;
    scoped_free char *below = text_format("%s/", name);
    if (kind == GUEST_CHANGE_RENAME)
        forget_directories(watch, below);
    return kind != GUEST_CHANGE_CREATE ||
           add_directory(watch, below, event->mask & IN_CREATE, error);
}

static bool take_events(struct watch *watch, struct error *error)
{
    scoped_free char *events = reallocate(NULL, READ_SIZE, 1);
    /* A short read has emptied the queue. Waiting for an empty one might never end. */
    for (ssize_t size = READ_SIZE; size > READ_SIZE / 2 && !watch->overflowed;) {
        size = read(watch->inotify, events, READ_SIZE);
        for (ssize_t offset = 0; offset < size;) {
            const struct inotify_event *event = (const void *)(events + offset);
            if (!take_event(watch, event, error))
                return false;
            offset += (ssize_t)(sizeof *event + event->len);
        }
    }
    return !watch->overflowed ||
           failure(error,
                   "changes in %s came faster than they were taken, and some were lost; "
                   "watch it again",
                   watch->root);
}

/* Waits for either, and returns whether `other` is readable. */
static bool wait_for(const struct watch *watch, int other)
{
    struct pollfd watched[] = {{.fd = other, .events = POLLIN},
                               {.fd = watch->inotify, .events = POLLIN}};
    return poll(watched, ARRAY_LENGTH(watched), -1) > 0 && watched[0].revents;
}

static bool send_frames(struct watch *watch, int socket, struct error *error)
{
    size_t size = watch->frames.size;
    watch->frames.size = 0;
    return io_write(socket, watch->frames.data, size, error);
}

static bool report(struct watch *watch, int socket, struct error *error)
{
    /* The host has nothing to say, so a readable socket is a closed one. */
    while (!wait_for(watch, socket)) {
        if (!take_events(watch, error) || !send_frames(watch, socket, error))
            return false;
    }
    return true;
}

/* Answers one caller, who sends whether it is the last. Returns that. */
static bool hand_over(struct watch *watch, int listener, const struct error *trouble)
{
    scoped_fd int caller = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    uint8_t last = false;
    struct error ignored; /* a caller that has gone needs no answer */
    if (caller < 0 || !io_read(caller, &last, sizeof last, &ignored))
        return false;
    scoped_writer struct wire_writer payload = {0};
    if (trouble && !last) {
        wire_put_text(&payload, trouble->message);
        frame_send(caller, INIT_FAILED, &payload, &ignored);
        return false;
    }
    if (last)
        watch->frames.size = 0;
    frame_put(&watch->frames, INIT_DONE, NULL, 0);
    send_frames(watch, caller, &ignored);
    return last;
}

static void keep(struct watch *watch, int listener)
{
    struct error trouble;
    for (bool sound = true;;) {
        bool called = wait_for(watch, listener);
        /* Before a caller is answered, so that it learns of all that happened before it asked. */
        sound = sound && take_events(watch, &trouble);
        if (!sound)
            close_fd(&watch->inotify);
        if (called && hand_over(watch, listener, sound ? NULL : &trouble))
            return;
    }
}

/* In a directory that anybody may write, as a watcher need not be root. */
static char *socket_path(uint64_t watcher)
{
    return text_format("/run/lock/cordon-watcher-%016" PRIx64, watcher);
}

bool watch_serve(int socket, const char *path, bool recursive, uint64_t watcher,
                 struct error *error)
{
    scoped(watch_clear) struct watch watch = {
        .inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC), .root = path, .recursive = recursive};
    if (watch.inotify < 0)
        return failure_errno(error, "cannot start another watch");
    if (!add_directory(&watch, "", false, error))
        return false;
    if (watcher == 0)
        return frame_send(socket, INIT_DONE, NULL, error) && report(&watch, socket, error);

    scoped_free char *address = socket_path(watcher);
    scoped_fd int listener = unix_socket_listen(address, error);
    if (listener < 0)
        return false;
    if (frame_send(socket, INIT_DONE, NULL, error)) {
        close(socket);
        keep(&watch, listener);
    }
    unlink(address);
    return true;
}

bool watch_collect(int socket, uint64_t watcher, bool last, struct error *error)
{
    scoped_free char *address = socket_path(watcher);
    scoped_fd int keeper = unix_socket_connect(address, 0, error);
    if (keeper < 0)
        return refusal(error, ENOENT, "the sandbox has no such watcher");
    if (last)
        unlink(address);
    if (!io_write(keeper, &(uint8_t){last}, sizeof(uint8_t), error))
        return false;
    relay_run(socket, keeper);
    return true;
}
