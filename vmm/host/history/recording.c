#include "vmm/host/history/recording.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/param.h>
#include <unistd.h>

#include "vmm/base/clock.h"
#include "vmm/base/io.h"
#include "vmm/base/process.h"
#include "vmm/base/threads.h"
#include "vmm/host/history/budget.h"
#include "vmm/host/history/taking.h"
#include "vmm/host/sandbox/record.h"

enum {
    /* A workspace that has changed in one such interval, and not in the next, has gone quiet. */
    INTERVAL_MILLISECONDS = 2000,
    /* After this the caller gets its result, and the worker goes on waiting. */
    LOCK_MILLISECONDS = 2000,
};

struct recording {
    struct sandbox sandbox; /* its own handle, for the watcher and then for the worker */
    struct checkpoint_name name;
    struct text_list arguments;
    struct guest_result result;
    pthread_t watcher;
    int stop; /* an eventfd, while there is a watcher */
};

bool recording_is_wanted(const struct sandbox *sandbox)
{
    const struct policy_rule *rule = policy_find(&sandbox->specification.effective, POLICY_HISTORY);
    return rule && rule->number && !sandbox->transient && !sandbox->entry.staged &&
           budget_exists(sandbox->runtime);
}

/* Its record is read again, as it may have been rolled back, or its name taken. */
static bool try_lock(struct sandbox *sandbox, int milliseconds)
{
    scoped_entry struct entry entry = ENTRY_EMPTY;
    struct error error;
    int64_t deadline = clock_milliseconds() + milliseconds;
    for (useconds_t delay = 250;
         !entry_lock(&entry, sandbox->entry.path, LOCK_EX | LOCK_NB, &error);
         delay = MIN(2 * delay, 10000)) {
        if (error.code != EWOULDBLOCK || clock_milliseconds() >= deadline)
            return false;
        usleep(delay);
    }
    sandbox->entry.lock = take_fd(&entry.lock);
    return true;
}

/* With the lock, or having failed to get it at once. */
static void take(struct sandbox *sandbox, const struct occasion *occasion)
{
    scoped_free char *identifier = text_copy(sandbox->identifier);
    struct error error;
    bool opened = sandbox->entry.lock >= 0 ? record_read(sandbox, &error)
                                           : sandbox_relock(sandbox, SANDBOX_CHANGE, &error);
    if (opened && text_equal(sandbox->identifier, identifier) &&
        sandbox_state(sandbox) == SANDBOX_RUNNING && !sandbox_has_expired(sandbox))
        taking_run(sandbox, occasion, &error);
    sandbox_unlock(sandbox);
    text_replace(&sandbox->identifier, identifier);
}

static bool is_quiet_after_change(struct sandbox *sandbox, uint64_t *events)
{
    scoped(guest_news_clear) struct guest_news news = {0};
    struct error paused_or_busy;
    if (!specification_has_branch(&sandbox->specification) ||
        !taking_ask_guest(sandbox, false, &news, &paused_or_busy))
        return false;
    bool is_quiet = news.event_count > 0 && news.event_count == *events;
    *events = news.event_count;
    return is_quiet;
}

static void *watch(void *context)
{
    struct recording *recording = context;
    struct sandbox *sandbox = &recording->sandbox;
    struct occasion occasion = {recording->name, &recording->arguments, NULL};
    for (uint64_t events = 0; !io_wait(recording->stop, POLLIN, INTERVAL_MILLISECONDS);) {
        /* The command may be filling the disk. */
        budget_charge(sandbox->runtime, 0, 0);
        if (!is_quiet_after_change(sandbox, &events) || !try_lock(sandbox, 0))
            continue;
        occasion.name.part++;
        events = 0;
        take(sandbox, &occasion);
    }
    return NULL;
}

static void stop_watching(struct recording *recording)
{
    if (recording->stop >= 0 && eventfd_write(recording->stop, 1) == 0)
        pthread_join(recording->watcher, NULL);
    close_fd(&recording->stop);
}

struct recording *recording_begin(const struct sandbox *sandbox,
                                  const struct guest_command *command)
{
    struct error error;
    uint32_t number = recording_is_wanted(sandbox) ? checkpoints_count_command(sandbox, &error) : 0;
    if (number == 0)
        return NULL;
    struct recording *recording = allocate(1, sizeof *recording);
    recording->sandbox = SANDBOX_CLOSED;
    recording->sandbox.entry.path = text_copy(sandbox->entry.path);
    record_copy(&recording->sandbox, sandbox);
    recording->name.command = number;
    for (size_t index = command->wrapping; index < command->arguments.count; index++)
        text_list_add(&recording->arguments, command->arguments.items[index]);
    recording->stop = command->detach ? -1 : eventfd(0, EFD_CLOEXEC);
    if (recording->stop >= 0 && !threads_start(&recording->watcher, 0, watch, recording))
        close_fd(&recording->stop);
    return recording;
}

void recording_destroy(struct recording *recording)
{
    stop_watching(recording);
    sandbox_close(&recording->sandbox);
    text_list_clear(&recording->arguments);
    free(recording);
}

static void *work(void *context)
{
    scoped(recording_cleanup) struct recording *recording = context;
    take(&recording->sandbox,
         &(struct occasion){recording->name, &recording->arguments, &recording->result});
    return NULL;
}

char *recording_finish(struct recording *recording, const struct guest_result *result,
                       enum recording_worker worker)
{
    if (!recording)
        return NULL;
    struct sandbox *sandbox = &recording->sandbox;
    stop_watching(recording);
    recording->result = *result;
    char *name =
        budget_has_room(sandbox) ? text_copy(checkpoint_name_format(recording->name).text) : NULL;
    try_lock(sandbox, LOCK_MILLISECONDS);
    if (worker == RECORDING_BY_THREAD && threads_start(NULL, 0, work, recording))
        return name;
    pid_t process = worker == RECORDING_BY_PROCESS ? fork() : -1;
    if (process == 0) {
        process_withdraw(&sandbox->entry.lock, 1, false);
        work(recording);
        _exit(0);
    }
    recording_destroy(recording);
    if (process < 0)
        free_pointer(&name);
    return name;
}
