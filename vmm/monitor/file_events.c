/*
 * All of this runs on the file device's thread.
 *
 * Each batch of edits is a request to guest-init on a connection of its own, as a front end would
 * make it. So nothing runs in the guest between edits, and nothing need be set up again after a
 * restore. The next batch waits for the answer, and meanwhile repeated edits of a file merge.
 *
 * A branch's base is not watched. There a batch names the files that the guest has found stale.
 */
#include "vmm/monitor/file_events.h"

#include <stdlib.h>
#include <string.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "devices/fs/transport/virtio_fs.h"
#include "vmm/monitor/file_errands.h"
#include "vmm/shared/protocol/protocol.h"

enum {
    GATHER_NANOSECONDS = 20 * 1000 * 1000 /* an editor's save is several calls */,
    STALE_LIMIT = 64, /* in a batch; the guest will run into any others again */
};

struct file_events {
    struct monitor *monitor;
    struct device_wiring wiring;
    const struct fs_server_config *files;
    struct fs_server *server;
    struct loop *loop;
    struct loop_watch watcher, timer, request;
    struct file_errands errands;
    bool edits_wait;
    struct text_list stale;
    size_t stale_size;
};

static const struct fs_share *find_share(const struct file_events *events, const char *name)
{
    const struct fs_share *share = events->files->shares;
    while (!text_equal(share->name, name))
        share++;
    return share;
}

static void record_denial(void *context, const char *share_name, const char *path,
                          const char *pattern)
{
    struct file_events *events = context;
    const struct fs_share *share = find_share(events, share_name);
    scoped_free char *subject = text_format("%s/%s", share->guest_path, path);
    scoped_free char *quoted = text_shell_quote(pattern);
    scoped_free char *rule = NULL;
    scoped_free char *remedy = NULL;
    if (text_list_contains(&share->rules.deny, pattern)) {
        rule = text_format("--deny-path %s", quoted);
        remedy = text_copy("start the sandbox without that --deny-path");
    } else if (text_list_contains(&share->rules.protect, pattern)) {
        rule = text_format("--protect %s", quoted);
        remedy = text_format("start the sandbox with --unprotect %s", quoted);
    } else if (text_equal(pattern, FS_CREDENTIAL_RULE)) {
        scoped_free char *from_root = text_format("/%s", path);
        scoped_free char *grant = text_shell_quote(from_root);
        remedy = text_format("start the sandbox with --reveal %s", grant);
    }
    denials_record(&events->monitor->denials, "path", subject, rule ?: pattern, remedy ?: "");
}

static void record_repository(void *context, const char *share_name, const char *path)
{
    struct file_events *events = context;
    scoped_free char *subject =
        text_format("%s%s%s", find_share(events, share_name)->host_path, path[0] ? "/" : "", path);
    denials_record(&events->monitor->repositories, "repository", subject, "", "");
}

static void note(void *context, const char *message)
{
    const struct file_events *events = context;
    events->wiring.note(events->wiring.context, message);
}

static void schedule(struct file_events *events)
{
    const struct itimerspec soon = {.it_value.tv_nsec = GATHER_NANOSECONDS};
    if ((events->edits_wait || events->stale.count > 0) && events->request.fd < 0)
        timerfd_settime(events->timer.fd, 0, &soon, NULL);
}

static void edited(void *context)
{
    struct file_events *events = context;
    events->edits_wait = true;
    schedule(events);
}

static void found_stale(void *context, const char *path)
{
    struct file_events *events = context;
    if (events->stale.count == STALE_LIMIT || events->stale_size > FS_EDIT_TEXT_LIMIT ||
        text_list_contains(&events->stale, path))
        return;
    text_list_add(&events->stale, path);
    events->stale_size += strlen(path);
    if (events->stale.count == 1)
        schedule(events);
}

static void want_errand(void *context, uint32_t milliseconds)
{
    file_errands_set_timer(&((struct file_events *)context)->errands, milliseconds);
}

static void watcher_ready(void *context, uint32_t ready)
{
    (void)ready;
    fs_server_notice_edits(((struct file_events *)context)->server);
}

/* These two add the rest of a request, and return false if there is nothing to ask. */
static bool take_edits(struct file_events *events, struct wire_writer *payload)
{
    struct fs_edits edits = {0};
    events->edits_wait = events->edits_wait && fs_server_take_edits(events->server, &edits);
    wire_put_text_list(payload, &edits.paths);
    wire_put_u32(payload, edits.displaced_count);
    for (size_t index = 0; index < edits.displaced_count; index++)
        wire_put_u64(payload, edits.displaced[index]);
    bool any = edits.paths.count > 0;
    text_list_clear(&edits.paths);
    return any;
}

static bool take_stale(struct file_events *events, struct wire_writer *payload)
{
    wire_put_text_list(payload, &events->stale);
    text_list_clear(&events->stale);
    events->stale_size = 0;
    return true;
}

/* A batch fits in a new socket's buffer. One that cannot be sent is lost, which harms nothing. */
static void timer_ready(void *context, uint32_t ready)
{
    (void)ready;
    struct file_events *events = context;
    uint64_t expirations;
    if (read(events->timer.fd, &expirations, sizeof expirations) < 0)
        return;
    scoped_writer struct wire_writer payload = {0};
    wire_put_u32(&payload, INIT_VERSION);
    enum init_message type = events->stale.count > 0 ? INIT_BRANCH_REFRESH : INIT_RAISE_EVENTS;
    bool due = (type == INIT_BRANCH_REFRESH ? take_stale : take_edits)(events, &payload);
    int stream = due ? monitor_ask_guest(events->monitor, type, payload.data, payload.size) : -1;
    if (stream >= 0) {
        events->request.fd = stream;
        loop_watch(events->loop, &events->request, EPOLLIN);
    }
    schedule(events);
}

/* What the guest answers makes no difference, so it is not read. */
static void request_ready(void *context, uint32_t ready)
{
    (void)ready;
    struct file_events *events = context;
    loop_close_watch(events->loop, &events->request);
    schedule(events);
}

static bool reads_through(const struct fs_server_config *files)
{
    return files->share_count > 0 && files->shares[0].mode == FS_SHARE_BRANCH;
}

static bool writes_to_host(const struct fs_server_config *files)
{
    for (size_t index = 0; index < files->share_count; index++) {
        if (files->shares[index].mode == FS_SHARE_READ_WRITE)
            return true;
    }
    return false;
}

static bool follow_edits(struct file_events *events, struct error *error)
{
    events->watcher = (struct loop_watch){
        .fd = fs_server_watch_fd(events->server), .ready = watcher_ready, .context = events};
    if (events->watcher.fd < 0 && !reads_through(events->files))
        return true;
    int timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (timer < 0)
        return failure_errno(error, "cannot create a timer");
    events->timer = (struct loop_watch){.fd = timer, .ready = timer_ready, .context = events};
    events->request = (struct loop_watch){.fd = -1, .ready = request_ready, .context = events};
    if (events->watcher.fd >= 0)
        loop_watch(events->loop, &events->watcher, EPOLLIN);
    loop_watch(events->loop, &events->timer, EPOLLIN);
    return true;
}

static int change_by_warden(void *context, int fd, const struct fs_change *change)
{
    return jail_change_file(&((struct file_events *)context)->monitor->jail, fd, change);
}

struct device *file_events_create_device(struct monitor *monitor,
                                         const struct device_wiring *wiring, const char *tag,
                                         const struct fs_server_config *files,
                                         struct file_events **made, struct error *error)
{
    struct file_events *events = *made = allocate(1, sizeof *events);
    *events = (struct file_events){
        .monitor = monitor, .wiring = *wiring, .files = files, .timer.fd = -1, .request.fd = -1};
    struct fs_server_config config = *files;
    config.claims_path = writes_to_host(files) ? DIRECTORY_LIVE "/claims" : NULL;
    config.listener = (struct fs_listener){
        .denied = record_denial,
        .repository = record_repository,
        .stale = reads_through(files) ? found_stale : NULL,
        .edited = edited,
        .errand = files->share_count > 0 ? want_errand : NULL,
        .note = note,
        .change = jail_report_has(&monitor->jail.report, JAIL_NAMESPACES) ? NULL : change_by_warden,
        .context = events,
    };
    events->server = fs_server_create(&config, error);
    struct device *device =
        events->server ? virtio_fs_create(wiring, tag, events->server, error) : NULL;
    if (!device)
        return NULL;
    events->loop = virtio_fs_loop(device);
    events->errands = (struct file_errands){monitor, events->server, events->loop, .timer.fd = -1,
                                            .request.fd = -1};
    if (config.listener.errand && !file_errands_open(&events->errands, error))
        return NULL;
    return follow_edits(events, error) ? device : NULL;
}

void file_events_destroy(struct file_events *events)
{
    fs_server_destroy(events->server);
    close_fd(&events->timer.fd);
    close_fd(&events->request.fd);
    close_fd(&events->errands.timer.fd);
    close_fd(&events->errands.request.fd);
    text_list_clear(&events->stale);
    free(events);
}
