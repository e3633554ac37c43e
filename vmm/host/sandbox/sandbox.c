#include "vmm/host/sandbox/sandbox.h"

#include <errno.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "vmm/host/sandbox/audit.h"
#include "vmm/host/sandbox/instance.h"
#include "vmm/host/sandbox/proxy.h"
#include "vmm/host/sandbox/record.h"
#include "vmm/host/sandbox/undo_steps.h"
#include "vmm/host/store/live.h"

void sandbox_close(struct sandbox *sandbox)
{
    if (sandbox->first_pin)
        sandbox->end_first_pin(sandbox->first_pin);
    close_fd(&sandbox->guest_stream);
    close_fd(&sandbox->lifeline);
    if (sandbox->entry.staged)
        instance_stop(sandbox);
    entry_release(&sandbox->entry);
    record_clear(sandbox);
    *sandbox = SANDBOX_CLOSED;
}

void sandbox_take_over(void *context, struct sandbox *sandbox)
{
    *(struct sandbox *)context = *sandbox;
    *sandbox = SANDBOX_CLOSED;
}

static bool no_such_sandbox(const char *name, struct error *error)
{
    error_set(error, "there is no sandbox named '%s'; `cordon ls` lists them", name);
    error->code = ENOENT;
    return false;
}

bool sandbox_open(struct sandbox *sandbox, struct runtime *runtime, const char *name,
                  enum sandbox_access access, struct error *error)
{
    if (!store_check_name(name, error))
        return false;
    sandbox->runtime = runtime;
    scoped_free char *path = store_path(runtime, SHELF_SANDBOXES, name);
    if (access == SANDBOX_PEEK)
        sandbox->entry.path = text_copy(path);
    bool locked =
        access == SANDBOX_PEEK ||
        entry_lock(&sandbox->entry, path, access == SANDBOX_USE ? LOCK_SH : LOCK_EX, error);
    if (locked && record_read(sandbox, error))
        return true;
    return files_exist(path) ? false : no_such_sandbox(name, error);
}

void sandbox_unlock(struct sandbox *sandbox)
{
    close_fd(&sandbox->entry.lock);
}

bool sandbox_relock(struct sandbox *sandbox, enum sandbox_access access, struct error *error)
{
    sandbox_unlock(sandbox);
    scoped_sandbox struct sandbox present = SANDBOX_CLOSED;
    bool opened = sandbox_open(&present, sandbox->runtime, sandbox->name, access, error);
    if (!opened && error->code != ENOENT)
        return false;
    if (!opened || !text_equal(present.identifier, sandbox->identifier)) {
        error_set(error, "the sandbox %s was removed", sandbox->name);
        error->code = ENOENT;
        return false;
    }
    present.lifeline = take_fd(&sandbox->lifeline);
    present.first_pin = take_pointer(&sandbox->first_pin);
    present.end_first_pin = sandbox->end_first_pin;
    struct sandbox previous = *sandbox;
    *sandbox = present;
    present = previous;
    return true;
}

bool sandbox_list(const struct runtime *runtime, struct text_list *names, struct error *error)
{
    scoped_free char *shelf = store_path(runtime, SHELF_SANDBOXES, NULL);
    return files_list(shelf, names, error);
}

bool sandbox_list_forks(struct runtime *runtime, const char *name, struct text_list *names,
                        struct error *error)
{
    scoped_sandbox struct sandbox root = SANDBOX_CLOSED;
    scoped_text_list struct text_list all = {0};
    if (!sandbox_open(&root, runtime, name, SANDBOX_PEEK, error))
        return true;
    if (!sandbox_list(runtime, &all, error))
        return false;
    for (size_t index = 0; index < all.count; index++) {
        scoped_sandbox struct sandbox other = SANDBOX_CLOSED;
        if (sandbox_open(&other, runtime, all.items[index], SANDBOX_PEEK, error) &&
            text_list_contains(&other.ancestors, root.identifier) &&
            !text_list_contains(names, other.name))
            text_list_add(names, other.name);
    }
    return true;
}

static bool has_identifier(struct runtime *runtime, const char *name, const char *identifier)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    struct error absent;
    return sandbox_open(&sandbox, runtime, name, SANDBOX_PEEK, &absent) &&
           text_equal(sandbox.identifier, identifier);
}

char *sandbox_find_name(struct runtime *runtime, const char *identifier, const char *likely)
{
    scoped_text_list struct text_list names = {0};
    struct error none;
    if (likely && has_identifier(runtime, likely, identifier))
        return text_copy(likely);
    sandbox_list(runtime, &names, &none);
    for (size_t index = 0; index < names.count; index++) {
        if (has_identifier(runtime, names.items[index], identifier))
            return text_copy(names.items[index]);
    }
    return NULL;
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

bool sandbox_remove(struct sandbox *sandbox, struct error *error)
{
    instance_stop(sandbox);
    if (sandbox->name && sandbox->identifier)
        audit_record(sandbox, "remove", NULL);
    if (!entry_withdraw(&sandbox->entry, sandbox->runtime, error))
        return false;
    /* A machine that an undo brings back must not have lost a revocation. */
    if (!undo_steps_exist(sandbox->runtime, sandbox->identifier))
        proxy_forget(sandbox);
    return true;
}

bool sandbox_purge(struct sandbox *sandbox, struct error *error)
{
    undo_steps_purge(sandbox->runtime, sandbox->identifier);
    return sandbox_remove(sandbox, error);
}

void sandbox_read_log(const struct sandbox *sandbox, struct wire_writer *log)
{
    static const char *const names[] = {FILE_OLDER_LOG, FILE_LOG};
    for (size_t index = 0; index < ARRAY_LENGTH(names); index++) {
        scoped_writer struct wire_writer contents = {0};
        if (live_read(&sandbox->entry, names[index], 16 << 20, &contents))
            wire_put_raw(log, contents.data, contents.size);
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
    for (size_t index = end - MIN(end, LINES); lines.items && index < end; index++) {
        scoped_free char *shorter = tail;
        tail = text_format("%s\n  %.*s", shorter, LINE_LIMIT, lines.items[index]);
    }
    return tail;
}

bool sandbox_require_machine(const struct sandbox *sandbox, struct error *error)
{
    if (!sandbox->kept)
        return true;
    error_set(error,
              "the machine of %s has gone, and only its changes were kept; see them with `cordon "
              "diff %s`, and take them with `cordon apply %s`",
              sandbox->name, sandbox->name, sandbox->name);
    error->code = ENODEV;
    return false;
}
