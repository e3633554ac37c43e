/* The state of a sandbox, and its log: what its directory tells without a word to its monitor. */

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/base/unix_socket.h"
#include "vmm/host/guest/stall.h"
#include "vmm/host/sandbox/instance.h"
#include "vmm/host/store/live.h"

/* Why the file cannot be locked, or 0. */
static int try_lock(const struct entry *entry, const char *name)
{
    scoped_free char *path = entry_file(entry, name);
    struct error error;
    scoped_fd int lock =
        files_lock(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, LOCK_SH | LOCK_NB, &error);
    return lock < 0 ? error.code : 0;
}

/* A shortage of our own says nothing about the monitor. */
static bool may_be_locked(const struct entry *entry, const char *name)
{
    int code = try_lock(entry, name);
    return code == EWOULDBLOCK || code == EMFILE || code == ENFILE || code == ENOMEM;
}

/* This cannot see a monitor on the other side of the emulated host, as a lock can. */
static bool is_listening(const struct entry *entry)
{
    scoped_free char *path = entry_file(entry, FILE_CONTROL_SOCKET);
    struct error error;
    scoped_fd int stream = unix_socket_connect(path, SOCK_NONBLOCK, &error);
    return stream >= 0 || error.code == EAGAIN;
}

/*
 * To take a live monitor for dead would put two writers on its disks, so any one sign is enough.
 * Files can be deleted, a warden can be killed, and on overlayfs a monitor of 0.1.0 holds no lock.
 */
bool instance_is_alive(const struct entry *entry)
{
    return may_be_locked(entry, FILE_MONITOR_LOCK) || may_be_locked(entry, FILE_RUNNING) ||
           is_listening(entry);
}

pid_t instance_warden(const struct sandbox *sandbox)
{
    scoped_free char *path = entry_file(&sandbox->entry, FILE_MONITOR_LOCK);
    scoped_writer struct wire_writer contents = {0};
    struct error ignored;
    /* It holds the lock, so the identifier is still its own. */
    if (!files_read(path, 64, &contents, &ignored) ||
        try_lock(&sandbox->entry, FILE_MONITOR_LOCK) != EWOULDBLOCK)
        return 0;
    return (pid_t)strtol((char *)contents.data, NULL, 10);
}

enum sandbox_state sandbox_state(const struct sandbox *sandbox)
{
    enum {
        POLLS = 300,
        POLL_MICROSECONDS = 10000
    };
    /*
     * The marker is the monitor's word, so it counts only once the monitor has gone. An honest one
     * that lives beside it is about to exit, or to remove it.
     */
    for (int polls = 0; instance_is_alive(&sandbox->entry); polls++) {
        if (polls == POLLS || !live_has(&sandbox->entry, FILE_PAUSED))
            return SANDBOX_RUNNING;
        usleep(POLL_MICROSECONDS);
    }
    bool paused =
        live_has(&sandbox->entry, FILE_PAUSED) || live_has(&sandbox->entry, FILE_RESUMING);
    return paused ? SANDBOX_PAUSED : SANDBOX_STOPPED;
}

const char *sandbox_state_name(enum sandbox_state state)
{
    return (const char *[]){"running", "paused", "stopped"}[state];
}

bool sandbox_has_expired(const struct sandbox *sandbox)
{
    return sandbox->deadline != 0 && sandbox->deadline <= time(NULL);
}

bool sandbox_require_machine(const struct sandbox *sandbox, struct error *error)
{
    if (!sandbox->kept)
        return true;
    return refusal(
        error, ENODEV,
        "the machine of %s has gone, and only its changes were kept; see them with `cordon "
        "diff %s`, and take them with `cordon apply %s`",
        sandbox->name, sandbox->name, sandbox->name);
}

char *sandbox_describe_stall(const struct sandbox *sandbox, const struct error *stall)
{
    return text_format("%s; it carries on by itself once you make room in %s", stall->message,
                       sandbox->runtime->locations.home);
}

void sandbox_read_log(const struct sandbox *sandbox, struct wire_writer *log)
{
    static const char *const names[] = {FILE_OLDER_LOG, FILE_LOG};
    for (size_t index = 0; index < ARRAY_LENGTH(names); index++) {
        scoped_writer struct wire_writer contents = {0};
        if (live_read(&sandbox->entry, names[index], 16 << 20, &contents))
            wire_put_raw(log, contents.data, contents.size);
    }
    /* The monitor has no room to write this. */
    struct error stall;
    if (!stall_check(sandbox->entry.path, &stall) && instance_is_alive(&sandbox->entry)) {
        scoped_free char *description = sandbox_describe_stall(sandbox, &stall);
        scoped_free char *line = text_format("cordon: %s\n", description);
        wire_put_raw(log, line, strlen(line));
    }
}

char *sandbox_log_tail(const struct sandbox *sandbox)
{
    enum {
        LINES = 10,
        LINE_LIMIT = 160,
        SEARCHED = 8192
    };
    scoped_writer struct wire_writer log = {0};
    sandbox_read_log(sandbox, &log);
    size_t size = MIN(log.size, SEARCHED);
    scoped_free char *text = text_printable(size ? log.data + log.size - size : NULL, size, true);
    scoped_text_list struct text_list lines = {0};
    size_t panic = SIZE_MAX;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        if (strstr(line, "Kernel panic"))
            panic = lines.count;
        if (*line)
            text_list_add(&lines, line);
    }
    /* What led up to a panic says more than the backtrace after it. */
    size_t end = panic == SIZE_MAX ? lines.count : panic + 1;
    char *tail = text_copy("");
    for (size_t index = end - MIN(end, LINES); lines.items && index < end; index++)
        text_append(&tail, "\n  %.*s", LINE_LIMIT, lines.items[index]);
    return tail;
}
