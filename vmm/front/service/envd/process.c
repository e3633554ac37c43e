/* process.Process. E2B's processes are Cordon's jobs. */
#include <errno.h>
#include <signal.h>
#include <string.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/crypto/base64.h"
#include "vmm/front/service/envd/services.h"

enum {
    /* The guest ends a command that is out of time, and has this long to say so. */
    ENDING_MILLISECONDS = 10 * 1000
};

static bool read_name(json_t *message, struct guest_job_name *name, struct error *error)
{
    json_int_t process = 0;
    *name = (struct guest_job_name){0};
    if (!rpc_unpack(json_object_get(message, "process"), error, "{s?I s?s}", "pid", &process, "tag",
                    &name->tag))
        return false;
    name->process = (uint32_t)process;
    return (process > 0 && process <= UINT32_MAX) || (process == 0 && name->tag) ||
           refusal(error, EINVAL, "the message names no process; give its pid or its tag");
}

static bool read_size(json_t *terminal, struct winsize *size, struct error *error)
{
    json_int_t rows = 0;
    json_int_t columns = 0;
    if (!rpc_unpack(terminal, error, "{s?{s?I s?I}}", "size", "rows", &rows, "cols", &columns))
        return false;
    *size = (struct winsize){.ws_row = rows, .ws_col = columns};
    return (size->ws_row == rows && size->ws_col == columns) ||
           refusal(error, EINVAL, "a terminal has from 0 to 65535 rows and columns");
}

static bool read_arguments(json_t *arguments, struct text_list *list, struct error *error)
{
    bool valid = !arguments || json_is_array(arguments);
    for (size_t index = 0; valid && index < json_array_size(arguments); index++) {
        const char *argument = json_string_value(json_array_get(arguments, index));
        valid = argument != NULL;
        if (valid)
            text_list_add(list, argument);
    }
    return valid || refusal(error, EINVAL, "args must be an array of strings");
}

static bool read_environment(json_t *variables, struct text_list *list, struct error *error)
{
    if (variables && !json_is_object(variables))
        return refusal(error, EINVAL, "envs must be an object");
    for (void *at = json_object_iter(variables); at; at = json_object_iter_next(variables, at)) {
        const char *name = json_object_iter_key(at);
        const char *value = json_string_value(json_object_iter_value(at));
        if (!*name || strchr(name, '=') || !value)
            return refusal(error, EINVAL,
                           "each of envs needs a name without '=', and a string as its value");
        text_list_take(list, text_format("%s=%s", name, value));
    }
    return true;
}

static void job_clear(struct guest_job *job)
{
    text_list_clear(&job->command.arguments);
    text_list_clear(&job->command.environment);
}

static bool read_job(json_t *message, struct guest_job *job, struct error *error)
{
    struct guest_command *command = &job->command;
    const char *program = "";
    json_t *arguments = NULL;
    json_t *variables = NULL;
    json_t *terminal = NULL;
    int open_input = true; /* for clients from before there was a choice */
    if (!rpc_unpack(message, error, "{s{s?s s?o s?o s?s} s?o s?s s?b}", "process", "cmd", &program,
                    "args", &arguments, "envs", &variables, "cwd", &command->directory, "pty",
                    &terminal, "tag", &job->tag, "stdin", &open_input))
        return false;
    if (!*program)
        return refusal(error, EINVAL, "there is no command to run; name one in cmd");
    text_list_add(&command->arguments, program);
    command->terminal = terminal != NULL;
    job->open_input = open_input;
    /* The clients ask for bash whatever the image, and many have only sh. */
    job->substitute = text_equal(program, "/bin/bash") ? "/bin/sh" : NULL;
    return read_arguments(arguments, &command->arguments, error) &&
           read_environment(variables, &command->environment, error) &&
           read_size(terminal, &job->size, error);
}

static json_t *describe_output(const struct guest_job_event *event)
{
    static const char *const members[] = {
        [GUEST_JOB_OUTPUT] = "stdout", [GUEST_JOB_ERRORS] = "stderr", [GUEST_JOB_TERMINAL] = "pty"};
    scoped_free char *encoded = base64_encode(event->bytes.data, event->bytes.size);
    return json_pack("{s{s{so}}}", "event", "data", members[event->kind],
                     json_string_nocheck(encoded));
}

/* As envd does, this gives -1 for a command that a signal ended. */
static json_t *describe_end(const struct guest_result *result)
{
    scoped_free char *status =
        result->signal ? text_format("signal: %s", sigdescr_np(result->signal) ?: "other")
                       : text_format("exit status %d", result->status);
    scoped_free char *complaint =
        text_format("%s%s%s", status, result->timed_out ? "; its time-out passed" : "",
                    result->out_of_memory ? "; the sandbox ran out of memory" : "");
    return json_pack("{s{s{si sb ss ss*}}}", "event", "end", "exitCode",
                     result->signal ? -1 : result->status, "exited", !result->signal, "status",
                     status, "error", result->status ? complaint : NULL);
}

static bool follow(struct rpc *rpc, struct sandbox_job *job, bool as_starter, struct error *error)
{
    scoped_json json_t *keepalive = json_pack("{s{s{}}}", "event", "keepalive");
    rpc_send(rpc, json_pack("{s{s{sI}}}", "event", "start", "pid", (json_int_t)job->process));
    struct guest_job_event event;
    while (rpc_wait(rpc, job->stream, keepalive, error) &&
           sandbox_job_next(rpc->sandbox, job, &event, error)) {
        if (event.kind != GUEST_JOB_ENDED)
            rpc_send(rpc, describe_output(&event));
        else if (as_starter && event.result.timed_out)
            return refusal(error, ETIMEDOUT, "the command used up its time, and was killed");
        else
            return rpc_send(rpc, describe_end(&event.result));
    }
    return false;
}

static bool start(struct rpc *rpc, struct error *error)
{
    scoped(job_clear) struct guest_job job = {
        .command = {.user = rpc->user, .timeout_milliseconds = rpc->timeout_milliseconds}};
    scoped_sandbox_job struct sandbox_job started = SANDBOX_JOB_CLOSED;
    if (rpc->timeout_milliseconds > 0)
        rpc->deadline += ENDING_MILLISECONDS;
    return read_job(rpc->message, &job, error) &&
           sandbox_job_start(rpc->sandbox, &job, &started, error) &&
           follow(rpc, &started, true, error);
}

static bool reattach(struct rpc *rpc, struct error *error)
{
    struct guest_job_name name;
    scoped_sandbox_job struct sandbox_job job = SANDBOX_JOB_CLOSED;
    return read_name(rpc->message, &name, error) &&
           sandbox_job_follow(rpc->sandbox, &name, &job, error) && follow(rpc, &job, false, error);
}

static void add_description(void *list, const struct guest_job_description *job)
{
    json_t *arguments = json_array();
    for (size_t index = 1; index < job->arguments.count; index++)
        json_array_append_new(arguments, document_escaped_text(job->arguments.items[index]));
    rpc_list_add(list,
                 json_pack("{sI so* s{so so so so*}}", "pid", (json_int_t)job->process, "tag",
                           *job->tag ? document_escaped_text(job->tag) : NULL, "config", "cmd",
                           document_escaped_text(job->arguments.items[0]), "args", arguments,
                           "envs", document_pairs(&job->environment, document_escaped_text), "cwd",
                           *job->directory ? document_escaped_text(job->directory) : NULL));
}

static bool list(struct rpc *rpc, struct error *error)
{
    scoped_rpc_list struct rpc_list jobs = {0};
    scoped_fd int stream = sandbox_reach(rpc->sandbox, error);
    return stream >= 0 && guest_job_list(stream, add_description, &jobs, error) &&
           rpc_send_list(rpc, "processes", &jobs, error);
}

/* Reads which job the message is about, and returns a stream for a request about it. */
static int address(struct rpc *rpc, json_t *message, struct guest_job_name *name,
                   struct error *error)
{
    return read_name(message, name, error) ? sandbox_reach(rpc->sandbox, error) : -1;
}

static bool feed(const struct rpc *rpc, int stream, const struct guest_job_name *name,
                 json_t *message, struct error *error)
{
    const char *encoded = "";
    scoped_writer struct wire_writer bytes = {0};
    if (!rpc_unpack(message, error, "{s{s?s s?s}}", "input", "stdin", &encoded, "pty", &encoded))
        return false;
    if (!base64_decode(encoded, &bytes))
        return refusal(error, EINVAL, "the input is not base64");
    return guest_job_feed(stream, name, bytes.data, bytes.size, http_client_socket(rpc->request),
                          error);
}

static bool send_input(struct rpc *rpc, struct error *error)
{
    struct guest_job_name name;
    scoped_fd int stream = address(rpc, rpc->message, &name, error);
    return stream >= 0 && feed(rpc, stream, &name, rpc->message, error) &&
           rpc_send(rpc, json_object());
}

static bool stream_input(struct rpc *rpc, struct error *error)
{
    scoped_json json_t *opening = json_incref(rpc->message); /* the name borrows from it */
    struct guest_job_name name;
    scoped_fd int stream = address(rpc, json_object_get(opening, "start"), &name, error);
    while (stream >= 0 && rpc_receive(rpc, error)) {
        if (!rpc->message)
            return rpc_send(rpc, json_object());
        json_t *data = json_object_get(rpc->message, "data");
        if (data && !feed(rpc, stream, &name, data, error))
            return false;
    }
    return false;
}

static bool close_input(struct rpc *rpc, struct error *error)
{
    struct guest_job_name name;
    scoped_fd int stream = address(rpc, rpc->message, &name, error);
    return stream >= 0 && guest_job_end_input(stream, &name, error) && rpc_send(rpc, json_object());
}

static bool send_signal(struct rpc *rpc, struct error *error)
{
    json_t *given = json_object_get(rpc->message, "signal");
    json_int_t number = text_equal(json_string_value(given), "SIGNAL_SIGKILL") ? SIGKILL
                        : text_equal(json_string_value(given), "SIGNAL_SIGTERM")
                            ? SIGTERM
                            : json_integer_value(given);
    if (number <= 0 || number >= NSIG)
        return refusal(error, EINVAL,
                       "the signal must be SIGNAL_SIGKILL, SIGNAL_SIGTERM or a signal's number");
    struct guest_job_name name;
    scoped_fd int stream = address(rpc, rpc->message, &name, error);
    return stream >= 0 && guest_job_signal(stream, &name, (int)number, error) &&
           rpc_send(rpc, json_object());
}

static bool update(struct rpc *rpc, struct error *error)
{
    json_t *terminal = json_object_get(rpc->message, "pty");
    struct guest_job_name name;
    struct winsize size;
    if (!read_size(terminal, &size, error))
        return false;
    scoped_fd int stream = address(rpc, rpc->message, &name, error);
    return stream >= 0 && (!terminal || guest_job_resize(stream, &name, &size, error)) &&
           rpc_send(rpc, json_object());
}

const struct rpc_method process_methods[] = {
    {"/process.Process/Start", true, start},
    {"/process.Process/Connect", true, reattach},
    {"/process.Process/List", false, list},
    {"/process.Process/SendInput", false, send_input},
    {"/process.Process/StreamInput", true, stream_input},
    {"/process.Process/CloseStdin", false, close_input},
    {"/process.Process/SendSignal", false, send_signal},
    {"/process.Process/Update", false, update},
    {0},
};
