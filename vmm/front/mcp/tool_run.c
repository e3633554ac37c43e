/* The tool that runs a command. */
#include <inttypes.h>
#include <sys/mman.h>

#include "vmm/base/drain.h"
#include "vmm/base/io.h"
#include "vmm/front/mcp/excerpt.h"
#include "vmm/front/mcp/tool.h"

enum {
    OUTPUT_LIMIT = 16 << 10 /* of each stream */
};

static void capture(void *excerpt, const char *bytes, size_t size)
{
    excerpt_add(excerpt, bytes, size);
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
    scoped_excerpt struct excerpt output_text = {.limit = OUTPUT_LIMIT};
    scoped_excerpt struct excerpt errors_text = {.limit = OUTPUT_LIMIT};
    scoped_drain struct drain output = {capture, .context = &output_text};
    scoped_drain struct drain errors = {capture, .context = &errors_text};
    scoped_fd int input = -1;
    if (!sandbox || !open_input(use, &input, error) || !drain_start(&output, error) ||
        !drain_start(&errors, error))
        return false;
    use_allow_cancelling();

    int64_t seconds = use_integer(use, "timeout_seconds", TOOL_TIMEOUT_SECONDS);
    const struct guest_command command = {.arguments =
                                              TOOL_SHELL_ARGUMENTS(use_text(use, "command")),
                                          .directory = use_text(use, "directory"),
                                          .timeout_milliseconds = seconds * 1000,
                                          .wrapping = TOOL_SHELL_WRAPPING};
    const struct guest_streams streams = {
        .input = input, .output = output.sink, .errors = errors.sink};
    scoped_outcome struct outcome outcome = {0};
    bool ran = cordon_execute(sandbox, &command, &streams, &outcome, error);
    drain_finish(&output);
    drain_finish(&errors);
    report_output(&use->answer, &output_text, &errors_text);
    answer_note_denials(&use->answer, &outcome);
    if (outcome.checkpoint)
        answer_set(&use->answer, "checkpoint", json_string(outcome.checkpoint));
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
         .least = 1, .most = TOOL_TIMEOUT_LIMIT_SECONDS},
        PARAMETER_SANDBOX,
    },
    .run = run,
};
// clang-format on
