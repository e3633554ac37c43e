#include "vmm/front/cli/self_test.h"

#include "vmm/base/clock.h"
#include "vmm/base/document.h"
#include "vmm/base/path.h"

#define TINY "--image", "tiny", "--memory", "128M"
#define FILE_NAME "file"

struct step {
    const char *name, *what;
    const char *command[12]; /* the one that is timed */
    const char *check[8];    /* optional; run next */
    const char *output;      /* optional; in what the last of the two prints */
    const char *file;        /* what the project's file must hold afterwards */
};

/* /dev/shm is in a guest's memory, so only a true copy of that has the file there. */
// clang-format off
static const struct step all_steps[] = {
    {"boot", "boot a guest, and run a command",
     {"run", TINY, "--no-workspace", "--cold", "--", "uname"}, {0}, "Linux", "host\n"},
    {"template", "boot a guest, and save it as a template",
     {"run", TINY, "--no-workspace", "--", "uname"}, {0}, "Linux", "host\n"},
    {"restore", "restore the template, and run a command",
     {"run", TINY, "--no-workspace", "--", "uname"}, {0}, "Linux", "host\n"},
    {"branch", "start a sandbox on a branch of a project",
     {"create", TINY, "--name", "first", "--ttl", "30m"},
     {"exec", "first", "--", "cat", FILE_NAME}, "host", "host\n"},
    {"exec", "change a file there, and not on the host",
     {"exec", "first", "--", "sh", "-ec", ("echo guest >" FILE_NAME "; echo kept >/dev/shm/memory")},
     {0}, NULL, "host\n"},
    {"fork", "clone that sandbox, with its memory",
     {"fork", "first", "--name", "second"},
     {"exec", "second", "--", "cat", "/dev/shm/memory", FILE_NAME}, "kept\nguest", "host\n"},
    {"jail", "try the sandbox's rules from inside, and check its jail",
     {"verify", "first"}, {0}, "the monitor is jailed", "host\n"},
    {"diff", "read the clone's changes, in a jail",
     {"diff", "second"}, {0}, "-host\n+guest", "host\n"},
    {"apply", "merge them into the project",
     {"apply", "second"}, {0}, NULL, "guest\n"},
};
// clang-format on

static bool run(struct trial *trial, const char *const *words, char **output, struct error *error)
{
    scoped_text_list struct text_list arguments = {0};
    for (; *words; words++)
        text_list_add(&arguments, *words);
    free_pointer(output);
    *output = trial_run(trial, &arguments, error);
    return *output != NULL;
}

static bool take(struct trial *trial, const struct step *step, int64_t *nanoseconds,
                 struct error *error)
{
    scoped_free char *path = path_join(trial->project, FILE_NAME);
    if (step == all_steps &&
        !files_replace(path, step->file, strlen(step->file), DURABILITY_PROCESS, error))
        return false;
    scoped_free char *output = NULL;
    int64_t started = clock_nanoseconds(CLOCK_MONOTONIC);
    bool ran = run(trial, step->command, &output, error);
    *nanoseconds = clock_nanoseconds(CLOCK_MONOTONIC) - started;
    if (!ran || (step->check[0] && !run(trial, step->check, &output, error)))
        return false;
    if (step->output && !strstr(output, step->output))
        return failure(error, "the output should have had '%s', but was '%.200s'", step->output,
                       output);
    scoped_writer struct wire_writer contents = {0};
    return files_read(path, 4096, &contents, error) &&
           (text_equal((char *)contents.data, step->file) ||
            failure(error, "the project's file should have held '%s', but held '%s'", step->file,
                    (char *)contents.data));
}

bool self_test_run(struct trial *trial, json_t *steps, void (*ended)(const json_t *step))
{
    bool passed = true;
    for (size_t index = 0; passed && index < ARRAY_LENGTH(all_steps); index++) {
        const struct step *step = &all_steps[index];
        struct error error;
        int64_t nanoseconds = 0;
        passed = take(trial, step, &nanoseconds, &error);
        scoped_free char *reason = passed ? NULL : trial_conceal(trial, error.message);
        json_t *result = json_pack("{ss ss sb sI so}", "name", step->name, "what", step->what, "ok",
                                   passed, "ms", (json_int_t)(nanoseconds + 500000) / 1000000,
                                   "error", passed ? json_null() : document_escaped_text(reason));
        json_array_append_new(steps, result);
        if (ended)
            ended(result);
    }
    return passed;
}
