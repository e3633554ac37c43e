#include "vmm/host/commands/script.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "vmm/base/drain.h"
#include "vmm/host/commands/execute.h"
#include "vmm/host/sandbox/instance.h"

enum {
    LINE_LIMIT = 1024, /* a longer line is broken */
    TAIL_LINES = 8,
    TAIL_WIDTH = 160,
};

/* The reader of a script's output. It keeps no more than a few lines, however many come. */
struct listener {
    const struct runtime *runtime;
    bool echo;
    char line[LINE_LIMIT]; /* so far */
    size_t length;
    char *tail[TAIL_LINES]; /* a ring */
    size_t line_count;
};

static void listener_clear(struct listener *listener)
{
    for (size_t index = 0; index < TAIL_LINES; index++)
        free(listener->tail[index]);
}

static void end_line(struct listener *listener)
{
    if (listener->length == 0)
        return;
    char **line = &listener->tail[listener->line_count++ % TAIL_LINES];
    free(*line);
    *line = text_printable(listener->line, listener->length, true);
    listener->length = 0;
    if (listener->echo)
        runtime_notify(listener->runtime, "| %s", *line);
}

static void listen_to_output(void *context, const char *bytes, size_t size)
{
    struct listener *listener = context;
    for (size_t index = 0; index < size; index++) {
        bool ends = bytes[index] == '\n' || bytes[index] == '\r';
        if (!ends)
            listener->line[listener->length++] = bytes[index];
        if (ends || listener->length == LINE_LIMIT)
            end_line(listener);
    }
}

static void append_tail(const struct listener *listener, struct error *error)
{
    size_t first = listener->line_count > TAIL_LINES ? listener->line_count - TAIL_LINES : 0;
    for (size_t index = first; index < listener->line_count; index++)
        error_append(error, "%s\n  %.*s", index == first ? "; its output ends:" : "", TAIL_WIDTH,
                     listener->tail[index % TAIL_LINES]);
}

static bool execute(struct sandbox *sandbox, const struct script *script, int output,
                    struct guest_result *result, struct error *error)
{
    const struct guest_command command = {.arguments = TEXT_LIST("/bin/sh", "-ec", script->text),
                                          .timeout_milliseconds = script->milliseconds};
    const struct guest_streams streams = {.input = -1, .output = output, .errors = output};
    /* sandbox_execute closes its lock, and whatever is unlocked in staging may be collected. */
    int lock = fcntl(sandbox->entry.lock, F_DUPFD_CLOEXEC, 0);
    if (lock < 0)
        return failure_errno(error, "cannot keep the sandbox locked");
    bool ran = sandbox_execute(sandbox, &command, &streams, result, NULL, error);
    close_fd(&sandbox->entry.lock);
    sandbox->entry.lock = lock;
    if (!ran && error->code == ENOENT) {
        /* Its stream broke, and it was then looked for by a name that it does not have yet. */
        error_set(error, "the connection to the sandbox broke");
        error->code = EPIPE;
        instance_explain(sandbox, error);
    }
    return ran;
}

static bool judge(const struct script *script, const struct guest_result *result,
                  struct error *error)
{
    if (result->complaint[0])
        return failure(error, "%s", result->complaint);
    if (result->timed_out)
        return failure(error, "it ran out of time; raise %s", script->timeout_key);
    return result->status == 0 ||
           failure(error, "it ended with status %d%s", result->status,
                   result->out_of_memory ? ", and the guest ran out of memory" : "");
}

bool script_run(struct sandbox *sandbox, const struct script *script, struct error *error)
{
    scoped(listener_clear) struct listener listener = {.runtime = sandbox->runtime,
                                                       .echo = script->echo};
    struct drain drain = {listen_to_output, .context = &listener};
    if (!drain_start(&drain, error))
        return false;
    struct guest_result result;
    bool ran = execute(sandbox, script, drain.sink, &result, error);
    drain_finish(&drain);
    end_line(&listener);
    if (ran && judge(script, &result, error))
        return true;
    if (ran && !script->echo)
        append_tail(&listener, error);
    return false;
}
