/* The tool that runs a command. */
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "vmm/base/io.h"
#include "vmm/base/threads.h"
#include "vmm/front/mcp/excerpt.h"
#include "vmm/front/mcp/tool.h"

enum {
    OUTPUT_LIMIT = 16 << 10, /* of each stream */
    /* Clients give a call a minute unless told otherwise, and then the output would be lost. */
    DEFAULT_TIMEOUT_SECONDS = 50,
    TIMEOUT_LIMIT_SECONDS = 24 * 3600,
};

/* Models write for bash, which not every image has. The command line is $0. */
#define CHOOSE_SHELL "command -v bash >/dev/null && exec bash -c \"$0\"; exec sh -c \"$0\""

/* A pipe for the command to write to, and a thread that drains it. */
struct capture {
    struct excerpt excerpt;
    int source;
    int sink;
    bool draining;
    pthread_t thread;
};

#define CAPTURE_EMPTY ((struct capture){.excerpt.limit = OUTPUT_LIMIT, .source = -1, .sink = -1})

static void *drain(void *context)
{
    struct capture *capture = context;
    char bytes[1 << 16];
    for (ssize_t size; (size = read(capture->source, bytes, sizeof bytes)) > 0;)
        excerpt_add(&capture->excerpt, bytes, size);
    return NULL;
}

static bool capture_start(struct capture *capture, struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return failure_errno(error, "cannot make a pipe");
    capture->source = ends[0];
    capture->sink = ends[1];
    capture->draining = pthread_create(&capture->thread, NULL, drain, capture) == 0;
    return capture->draining || failure(error, "cannot start a thread");
}

static void capture_stop(struct capture *capture)
{
    close_fd(&capture->sink);
    if (capture->draining)
        pthread_join(capture->thread, NULL);
    capture->draining = false;
}

static void capture_clear(struct capture *capture)
{
    capture_stop(capture);
    close_fd(&capture->source);
    excerpt_clear(&capture->excerpt);
}

/* Leaves `*input` alone if the call gives none. */
static bool open_input(const struct use *use, int *input, struct error *error)
{
    json_t *text = json_object_get(use->arguments, "stdin");
    if (!json_is_string(text))
        return true;
    *input = memfd_create("stdin", MFD_CLOEXEC);
    return *input >= 0
               ? io_write_at(*input, json_string_value(text), json_string_length(text), 0, error)
               : failure_errno(error, "cannot hold the command's input");
}

static void report_output(struct answer *answer, const struct excerpt *output,
                          const struct excerpt *errors)
{
    scoped_free char *output_text = excerpt_text(output);
    scoped_free char *errors_text = excerpt_text(errors);
    const char *heading = !errors_text[0] ? "" : output_text[0] ? "\n[stderr]\n" : "[stderr]\n";
    answer->body = json_sprintf("%s%s%s", output_text, heading, errors_text);
    answer_set(answer, "stdout", json_string(output_text));
    answer_set(answer, "stderr", json_string(errors_text));
    if (excerpt_is_cut(output) || excerpt_is_cut(errors))
        answer_note(answer,
                    "output was cut to %d KiB a stream; to see the rest, send it to a file and use "
                    "read_file or grep",
                    OUTPUT_LIMIT >> 10);
}

static void report_end(struct answer *answer, const struct guest_result *result, int64_t seconds)
{
    answer_set(answer, "status", json_integer(result->status));
    answer_set(answer, "timed_out", json_boolean(result->timed_out));
    if (result->complaint[0])
        answer_note(answer, "%s", result->complaint);
    if (result->timed_out)
        answer_note(answer,
                    "it was killed after %" PRId64 " s; raise timeout_seconds, or start it in the "
                    "background",
                    seconds);
    if (result->out_of_memory)
        answer_note(answer, "the sandbox ran out of memory and killed a process");
    answer_note(answer, "exit status %d", result->status);
    answer->failed = result->status != 0;
}

static bool run(struct use *use, struct error *error)
{
    scoped_handle struct sandbox *sandbox = use_open_sandbox(use, error);
    scoped(capture_clear) struct capture output = CAPTURE_EMPTY;
    scoped(capture_clear) struct capture errors = CAPTURE_EMPTY;
    scoped_fd int input = -1;
    if (!sandbox || !open_input(use, &input, error) || !capture_start(&output, error) ||
        !capture_start(&errors, error))
        return false;
    use_allow_cancelling();

    int64_t seconds = use_integer(use, "timeout_seconds", DEFAULT_TIMEOUT_SECONDS);
    const struct guest_command command = {
        .arguments = TEXT_LIST("sh", "-c", CHOOSE_SHELL, use_text(use, "command")),
        .directory = use_text(use, "directory"),
        .timeout_milliseconds = seconds * 1000};
    const struct guest_streams streams = {
        .input = input, .output = output.sink, .errors = errors.sink};
    scoped_outcome struct outcome outcome = {0};
    bool ran = cordon_execute(sandbox, &command, &streams, &outcome, error);
    capture_stop(&output);
    capture_stop(&errors);
    report_output(&use->answer, &output.excerpt, &errors.excerpt);
    answer_note_denials(&use->answer, &outcome);
    if (ran)
        report_end(&use->answer, &outcome.result, seconds);
    return ran;
}

// clang-format off
const struct tool tool_run = {
    .name = "run",
    .description =
        "Run a shell command line in an isolated Linux virtual machine, and return its output and "
        "exit status. Files and background processes (`server >log 2>&1 &`) last from call to "
        "call; the directory and variables do not. Long output is cut in the middle.",
    .states = STATES_FILES | STATES_NETWORK | STATES_RESOURCES,
    .destructive = true,
    .parameters = {
        {"command", PARAMETER_TEXT, "For bash, or for sh if the image has no bash.", .required = true},
        {.name = "directory", .description = "Where to run it; by default, the workspace."},
        {"stdin", PARAMETER_CONTENT, .description = "Its input; by default, none."},
        {"timeout_seconds", PARAMETER_INTEGER, "When to kill it; by default, after 50.",
         .least = 1, .most = TIMEOUT_LIMIT_SECONDS},
        PARAMETER_SANDBOX,
    },
    .run = run,
};
// clang-format on
