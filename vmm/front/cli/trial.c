#include "vmm/front/cli/trial.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/clock.h"
#include "vmm/base/files.h"
#include "vmm/base/path.h"
#include "vmm/base/process.h"

enum {
    /* It only turns a hang into a failure, so it allows for a busy emulated host. */
    PATIENCE_SECONDS = 180,
    OUTPUT_LIMIT = 1 << 20,
};

static void add_private_path(struct trial *trial, const char *path, const char *shown)
{
    if (path && strlen(path) > 1)
        text_list_extend(&trial->private_paths, &TEXT_LIST(path, shown));
}

/* /var/tmp is usually on a disk, as a state directory is, and /tmp in memory. */
static const char *find_temporary_directory(void)
{
    const char *chosen = getenv("TMPDIR");
    return chosen && chosen[0] ? chosen : access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

bool trial_open(struct trial *trial, enum accelerator accelerator, struct error *error)
{
    *trial = (struct trial){
        .accelerator = accelerator,
        .awaited = process_block_signals((const int[]){SIGCHLD, SIGINT, SIGTERM, SIGHUP, 0}),
        .program = realpath("/proc/self/exe", NULL),
    };
    /* Monitors outlive the commands that start them. This way they can still be waited for. */
    prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0);
    scoped_free char *pattern = path_join(find_temporary_directory(), "cordon-self-test.XXXXXX");
    if (!trial->program || !mkdtemp(pattern) || !(trial->scratch = realpath(pattern, NULL))) {
        error_set_errno(error, "cannot make a temporary directory");
        error_append(error, "; set TMPDIR to a directory that you can write");
        return false;
    }
    scoped_locations struct locations installed = {0};
    locations_find_resources(&installed, &(struct error){0});
    add_private_path(trial, trial->scratch, "SCRATCH");
    add_private_path(trial, installed.resources, "PREFIX/lib/cordon");
    add_private_path(trial, trial->program, "cordon");
    add_private_path(trial, getenv("XDG_CONFIG_HOME"), "~/.config");
    add_private_path(trial, locations_user_home(), "~");
    scoped_free char *state = path_join(trial->scratch, "state");
    setenv("CORDON_HOME", state, true);
    setenv("CORDON_ACCEL", accelerator_name(accelerator), true);
    trial->project = path_join(trial->scratch, "project");
    return files_make_directories(trial->project, error);
}

bool trial_isolate(struct trial *trial, const char *policy, struct error *error)
{
    scoped_free char *home = path_join(trial->scratch, "home");
    scoped_free char *directory = path_join(home, ".config/cordon");
    scoped_free char *path = path_join(directory, "policy.yaml");
    setenv("HOME", home, true);
    unsetenv("XDG_CONFIG_HOME");
    return files_make_directories(directory, error) &&
           (!policy || files_replace(path, policy, strlen(policy), DURABILITY_PROCESS, error));
}

/* For that child, or with -1 for all. A signal ends the wait only if `interruptible`. */
static bool await(struct trial *trial, pid_t child, bool interruptible, int *status)
{
    int64_t deadline = clock_milliseconds() + INT64_C(1000) * PATIENCE_SECONDS;
    while (clock_milliseconds() < deadline && !(interruptible && trial->interrupted)) {
        pid_t ended = waitpid(child, status, WNOHANG);
        if (ended == child)
            return true;
        int number =
            ended > 0 ? 0 : sigtimedwait(&trial->awaited, NULL, &(struct timespec){.tv_sec = 1});
        trial->interrupted |= number > 0 && number != SIGCHLD;
    }
    return false;
}

static char *read_output(int fd)
{
    scoped_free char *path = text_format("/proc/self/fd/%d", fd);
    scoped_writer struct wire_writer contents = {0};
    struct error unread;
    if (!files_read(path, OUTPUT_LIMIT, &contents, &unread))
        return text_copy("");
    size_t size = contents.size - (contents.size > 0 && contents.data[contents.size - 1] == '\n');
    return text_printable(contents.data, size, true);
}

/* Notices come first, and `verify` says on stdout what failed. */
static void explain_failure(const char *command, int output, int complaints, struct error *error)
{
    scoped_free char *said = read_output(complaints);
    scoped_free char *printed = read_output(output);
    const char *line = strstr(printed, "FAIL ") ?: (strrchr(said, '\n') ?: said);
    line += strspn(line, "\n");
    line += text_starts_with(line, "cordon: ") ? strlen("cordon: ") : 0;
    error_set(error, "`cordon %s` failed: %.*s", command, (int)strcspn(line, "\n"), line);
}

static char *run(struct trial *trial, const struct text_list *arguments, bool interruptible,
                 struct error *error)
{
    scoped_text_list struct text_list words = {0};
    text_list_add(&words, trial->program);
    text_list_extend(&words, arguments);
    scoped_fd int output = memfd_create("output", MFD_CLOEXEC);
    scoped_fd int complaints = memfd_create("complaints", MFD_CLOEXEC);
    const struct process_options options = {
        .arguments = (const char *const *)words.items,
        .directory = trial->project,
        .streams = {-1, output, complaints},
        .own_session = true,
    };
    pid_t child = process_spawn(&options, error);
    int status = 0;
    if (child < 0)
        return NULL;
    if (!await(trial, child, interruptible, &status)) {
        kill(child, SIGKILL);
        process_wait(child);
        if (trial->interrupted)
            error_set(error, "it was interrupted");
        else
            error_set(error, "`cordon %s` did not end within %d seconds", arguments->items[0],
                      PATIENCE_SECONDS);
        return NULL;
    }
    if (status == 0)
        return read_output(output);
    explain_failure(arguments->items[0], output, complaints, error);
    return NULL;
}

char *trial_run(struct trial *trial, const struct text_list *arguments, struct error *error)
{
    return run(trial, arguments, true, error);
}

char *trial_conceal(const struct trial *trial, const char *text)
{
    char *result = text_copy(text);
    for (size_t index = 0; index < trial->private_paths.count; index += 2) {
        const char *path = trial->private_paths.items[index];
        scoped_free char *whole = take_pointer(&result);
        const char *rest = whole;
        for (const char *found; (found = strstr(rest, path)); rest = found + strlen(path))
            text_append(&result, "%.*s%s", (int)(found - rest), rest,
                        trial->private_paths.items[index + 1]);
        text_append(&result, "%s", rest);
    }
    return result;
}

bool trial_close(struct trial *trial, const struct text_list *sandboxes, struct error *error)
{
    if (!trial->scratch)
        return true;
    /* If these fail, the wait below finds out whether it matters. */
    struct error ignored;
    scoped_text_list struct text_list removal = {0};
    text_list_extend(&removal, &TEXT_LIST("rm", "--force", "--purge"));
    text_list_extend(&removal, sandboxes);
    free(run(trial, &removal, false, &ignored));
    if (trial->accelerator == ACCELERATOR_EMULATED)
        free(run(trial, &TEXT_LIST("emulate", "--stop", "--force"), false, &ignored));
    bool all_ended = await(trial, -1, false, &(int){0});
    return files_remove_tree(trial->scratch, error) &&
           (all_ended || failure(error, "a process of the self-test does not end; find it with "
                                        "`pgrep -a cordon`, and kill it"));
}

void trial_clear(struct trial *trial)
{
    free_pointer(&trial->scratch);
    free_pointer(&trial->project);
    free_pointer(&trial->program);
    text_list_clear(&trial->private_paths);
}
