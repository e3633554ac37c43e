#include "guest-init/branch/news.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/fanotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-init/branch/branch.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/path.h"
#include "vmm/shared/packs/blocks.h"
#include "vmm/shared/protocol/changes.h"

enum {
    /* Without FAN_MODIFY, which would tax every write. Closing the file tells the same. */
    EVENTS = FAN_CLOSE_WRITE | FAN_ATTRIB | FAN_CREATE | FAN_DELETE | FAN_MOVE | FAN_ONDIR,
    HANDLE_OFFSET = sizeof(struct fanotify_event_metadata) + sizeof(struct fanotify_event_info_fid),
};

void news_listen(struct news *news, int hidden)
{
    if (news->listens)
        return;
    news->events = fanotify_init(FAN_CLOEXEC | FAN_NONBLOCK | FAN_REPORT_DFID_NAME, O_RDONLY);
    news->listens = fanotify_mark(news->events, FAN_MARK_FILESYSTEM | FAN_MARK_ADD, EVENTS, hidden,
                                  BRANCH_DISK) == 0;
    if (!news->listens)
        close_fd(&news->events);
}

/* Allocated, or NULL if it has been deleted. */
static char *locate(int directory)
{
    scoped_free char *link = text_format("/proc/self/fd/%d", directory);
    char path[PATH_MAX];
    struct stat status;
    ssize_t size = readlink(link, path, sizeof path);
    return size > 0 && fstat(directory, &status) == 0 && status.st_nlink > 0
               ? text_format("%.*s/", (int)size, path)
               : NULL;
}

/* Turns handles into paths. Events come in runs from one directory, so it remembers the last. */
struct resolver {
    int upper;
    char *upper_path;
    struct file_handle *handle;
    char *path;
};

static void resolver_clear(struct resolver *resolver)
{
    free(resolver->upper_path);
    free(resolver->handle);
    free(resolver->path);
}

/* From the top of the upper layer, with a slash after each name; or NULL if it is not in there. */
static const char *resolve(struct resolver *resolver, const char *handle, size_t size)
{
    if (!resolver->handle || resolver->handle->handle_bytes + sizeof *resolver->handle != size ||
        memcmp(resolver->handle, handle, size) != 0) {
        resolver->handle = memcpy(reallocate(resolver->handle, size, 1), handle, size);
        scoped_fd int directory =
            open_by_handle_at(resolver->upper, resolver->handle, O_PATH | O_CLOEXEC);
        free(resolver->path);
        resolver->path = locate(directory);
    }
    resolver->upper_path = resolver->upper_path ?: locate(resolver->upper);
    bool is_inside = resolver->path && resolver->upper_path &&
                     text_starts_with(resolver->path, resolver->upper_path);
    return is_inside ? resolver->path + strlen(resolver->upper_path) : NULL;
}

static void note(struct news *news, const char *directory, const char *name, uint64_t mask)
{
    scoped_free char *path = text_format("%s%s", directory, name);
    if (path_is_in_git(path))
        return;
    uint64_t hash = digest_of_bytes(path, strlen(path)).low;
    for (size_t index = 0; index < news->count; index++) {
        if (news->items[index].hash == hash)
            return;
    }
    if (news->count == INIT_NEWS_LIMIT)
        news->has_more = true;
    else
        *array_append(news->items, news->count) = (struct news_item){
            take_pointer(&path), hash, (mask & (FAN_CREATE | FAN_MOVED_TO)) != 0};
}

/* After its metadata, an event has the handle of a directory and then a name. */
static void take_event(struct news *news, struct resolver *resolver,
                       const struct fanotify_event_metadata *event, const char *bytes)
{
    struct file_handle handle;
    news->has_more |= (event->mask & FAN_Q_OVERFLOW) != 0;
    if (event->event_len <= HANDLE_OFFSET + sizeof handle)
        return;
    memcpy(&handle, bytes + HANDLE_OFFSET, sizeof handle);
    size_t size = sizeof handle + handle.handle_bytes;
    const char *name = bytes + HANDLE_OFFSET + size;
    const char *directory = resolve(resolver, bytes + HANDLE_OFFSET, size);
    if (!directory || bytes[sizeof *event] != FAN_EVENT_INFO_TYPE_DFID_NAME ||
        text_equal(name, "."))
        return;
    news->event_count++;
    if (!news->has_more)
        note(news, directory, name, event->mask);
}

static void take_events(struct news *news, int upper)
{
    /* Writers that never stop must not keep PID 1 here. */
    enum {
        READ_LIMIT = 512
    };
    scoped(resolver_clear) struct resolver resolver = {.upper = upper};
    char buffer[4096];
    ssize_t size;
    for (int reads = 0;
         reads < READ_LIMIT && (size = read(news->events, buffer, sizeof buffer)) > 0; reads++) {
        /* Their lengths are multiples of four only, so they are not aligned. */
        struct fanotify_event_metadata event;
        for (ssize_t at = 0; at < size; at += event.event_len) {
            memcpy(&event, buffer + at, sizeof event);
            take_event(news, &resolver, &event, buffer + at);
        }
    }
}

/* The overlay makes a directory for every file that it copies up, so those are left out. */
static void list_paths(const struct news *news, int upper, struct text_list *paths)
{
    for (struct news_item *item = news->items; item && item < news->items + news->count; item++) {
        struct stat status;
        if (fstatat(upper, item->path, &status, AT_SYMLINK_NOFOLLOW) == 0 ? !S_ISDIR(status.st_mode)
                                                                          : !item->was_created)
            text_list_add(paths, item->path);
    }
}

static void start_again(struct news *news)
{
    for (size_t index = 0; index < news->count; index++)
        free(news->items[index].path);
    news->count = 0;
    news->event_count = 0;
    news->has_more = false;
}

void news_report(struct news *news, int hidden, enum init_news_wish wish,
                 struct wire_writer *answer)
{
    scoped(branch_close_layers) struct branch_layers layers = BRANCH_LAYERS_CLOSED;
    scoped_text_list struct text_list paths = {0};
    bool is_open = branch_open_newest(hidden, &layers);
    if (is_open && news->listens)
        take_events(news, layers.upper);
    wire_put_u64(answer, news->event_count);
    wire_put_u8(answer, !is_open || (wish != INIT_NEWS_COUNT && changes_exist(layers.upper)));
    wire_put_u8(answer, news->has_more || !news->listens);
    if (wish != INIT_NEWS_COUNT)
        list_paths(news, layers.upper, &paths);
    if (wish == INIT_NEWS_TAKE)
        start_again(news);
    wire_put_text_list(answer, &paths);
}
