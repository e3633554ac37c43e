#include "vmm/host/project/git_query.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/clock.h"
#include "vmm/base/io.h"
#include "vmm/base/process.h"
#include "vmm/base/text.h"
#include "vmm/host/project/paths.h"

enum {
    QUERY_MILLISECONDS = 3000,
    WHOLE_MILLISECONDS = 30000,
    RECORD_LIMIT = 1 << 16,
    WHOLE_LIMIT = 1 << 30,
};

/* PATH often has a folder of the project on it, such as that of a virtual environment. */
static char *find_git(const char *directory)
{
    scoped_free char *folders = text_copy(getenv("PATH") ?: "/usr/bin:/bin");
    for (char *rest = folders; rest;) {
        scoped_free char *named = text_format("%s/git", strsep(&rest, ":"));
        if (named[0] != '/' || access(named, X_OK) < 0)
            continue;
        scoped_text_list struct text_list links = {0};
        scoped_free char *program = paths_follow(named, directory, &links);
        if (links.count == 0 && !paths_below(program, directory))
            return take_pointer(&named);
    }
    return NULL;
}

static void list_environment(struct text_list *environment)
{
    static const char *const passed[] = {"HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL",
                                         "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"};
    static const char *const fixed[] = {
        "PATH=/usr/bin:/bin", "GIT_ALLOW_PROTOCOL=", "GIT_NO_LAZY_FETCH=1", "GIT_OPTIONAL_LOCKS=0"};
    for (size_t index = 0; index < ARRAY_LENGTH(passed); index++) {
        const char *value = getenv(passed[index]);
        scoped_free char *setting = value ? text_format("%s=%s", passed[index], value) : NULL;
        if (setting)
            text_list_add(environment, setting);
    }
    for (size_t index = 0; index < ARRAY_LENGTH(fixed); index++)
        text_list_add(environment, fixed[index]);
}

pid_t git_query_spawn(const char *directory, const char *const *arguments, const int streams[3],
                      bool own_session, struct error *error)
{
    static const char *const options[] = {"--no-pager", "-c", "core.fsmonitor=", "-c",
                                          "core.hooksPath=/dev/null"};
    scoped_free char *program = find_git(directory);
    if (!program) {
        error_set(error, "there is no git on PATH outside the project; install it");
        return -1;
    }
    scoped_text_list struct text_list command = {0};
    scoped_text_list struct text_list environment = {0};
    text_list_add(&command, program);
    for (size_t index = 0; index < ARRAY_LENGTH(options); index++)
        text_list_add(&command, options[index]);
    for (; *arguments; arguments++)
        text_list_add(&command, *arguments);
    list_environment(&environment);
    const struct process_options process = {
        .arguments = (const char *const *)command.items,
        .environment = (const char *const *)environment.items,
        .directory = directory,
        .streams = {streams[0], streams[1], streams[2]},
        .own_session = own_session,
    };
    return process_spawn(&process, error);
}

static void read_records(int input, git_query_reader *reader, void *context)
{
    scoped_free char *buffer = allocate(RECORD_LIMIT, 1);
    size_t held = 0;
    int64_t deadline = clock_milliseconds() + QUERY_MILLISECONDS;
    for (int64_t left = QUERY_MILLISECONDS; left > 0 && io_wait(input, POLLIN, (int)left);
         left = deadline - clock_milliseconds()) {
        ssize_t size = read(input, buffer + held, RECORD_LIMIT - held);
        if (size <= 0)
            return;
        held += size;
        const char *record = buffer;
        for (const char *end; (end = memchr(record, '\0', held)); record = end + 1) {
            if (!reader(context, record))
                return;
            held -= end + 1 - record;
        }
        memmove(buffer, record, held);
    }
}

/* Returns its output, or -1. */
static int start_piped(const char *directory, const char *const *arguments, pid_t *child)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    scoped_fd int input = ends[0];
    struct error error;
    *child = git_query_spawn(directory, arguments, (int[]){-1, ends[1], -1}, false, &error);
    close(ends[1]);
    return *child < 0 ? -1 : take_fd(&input);
}

void git_query(const char *directory, const char *const *arguments, git_query_reader *reader,
               void *context)
{
    pid_t child;
    scoped_fd int input = start_piped(directory, arguments, &child);
    if (input < 0)
        return;
    read_records(input, reader, context);
    kill(child, SIGKILL);
    process_wait(child);
}

bool git_query_whole(const char *directory, const char *const *arguments,
                     struct wire_writer *output)
{
    pid_t child;
    scoped_fd int input = start_piped(directory, arguments, &child);
    if (input < 0)
        return false;
    output->size = 0;
    ssize_t size = 1;
    while (size > 0 && output->size < WHOLE_LIMIT && io_wait(input, POLLIN, WHOLE_MILLISECONDS)) {
        size = TEMP_FAILURE_RETRY(read(input, wire_extend(output, RECORD_LIMIT), RECORD_LIMIT));
        output->size -= RECORD_LIMIT - (size > 0 ? size : 0);
    }
    wire_put_u8(output, '\0');
    output->size--;
    if (size != 0)
        kill(child, SIGKILL);
    return process_wait(child) == 0 && size == 0;
}
