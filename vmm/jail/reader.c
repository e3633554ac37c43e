#include "vmm/jail/reader.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/clock.h"
#include "vmm/base/units.h"
#include "vmm/jail/restraints.h"

/* A reader that fails sends its error and exits with 1. */
static _Noreturn void be_reader(const struct jail_reader *reader, int channel)
{
    struct error error = {0};
    if (reader->work(reader->context, &error))
        _exit(0);
    send(channel, &error, sizeof error, MSG_NOSIGNAL);
    _exit(1);
}

bool jail_read_start(struct jail_reading *reading, const struct jail_reader *reader,
                     struct error *error)
{
    const struct jail_plan plan = {
        .profile = reader->executes ? JAIL_PROGRAM : JAIL_READER,
        .descriptors = reader->descriptors,
        .descriptor_count = reader->descriptor_count,
        .grants = reader->grants,
        .grant_count = reader->grant_count,
        .limits = {.memory = reader->memory,
                   .seconds = reader->seconds,
                   .file_size = reader->file_size},
        .required = reader->required & ~(1U << JAIL_CGROUP),
    };
    *reading = (struct jail_reading){.reader = reader, .started = clock_milliseconds()};
    if (!jail_start(&reading->jail, &plan, error))
        return failure_within(error, "cannot start %s", reader->name);
    if (reading->jail.prisoner == 0)
        be_reader(reader, reading->jail.channel);
    jail_release(&reading->jail);
    return true;
}

static char *describe_end(const struct jail_reading *reading, int status)
{
    const struct jail_reader *reader = reading->reader;
    if (WIFEXITED(status) && WEXITSTATUS(status) == JAIL_EXIT_OUT_OF_MEMORY)
        return text_format("needed more than %s of memory", units_format_size(reader->memory).text);
    if (WIFEXITED(status))
        return text_format("exited with status %d", WEXITSTATUS(status));
    if (WTERMSIG(status) == SIGXCPU)
        return text_copy("used too much processor time");
    if (WTERMSIG(status) == SIGXFSZ && reader->file_size)
        return text_format("wrote a file of more than %s",
                           units_format_size(reader->file_size).text);
    if (WTERMSIG(status) == SIGKILL && reader->seconds &&
        (clock_milliseconds() - reading->started) / 1000 >= reader->seconds)
        return text_format("took more than %u seconds", reader->seconds);
    return jail_describe_death(&reading->jail, status);
}

bool jail_read_finish(struct jail_reading *reading, struct error *error)
{
    scoped_fd int channel = take_fd(&reading->jail.channel);
    int status;
    if (TEMP_FAILURE_RETRY(waitpid(reading->jail.prisoner, &status, 0)) < 0)
        return failure_errno(error, "cannot wait for %s", reading->reader->name);
    if (status == 0)
        return true;
    struct error told;
    if (recv(channel, &told, sizeof told, MSG_DONTWAIT) != sizeof told) {
        scoped_free char *end = describe_end(reading, status);
        return failure(error, "%s %s", reading->reader->name, end);
    }
    scoped_free char *message =
        text_printable(told.message, strnlen(told.message, sizeof told.message), false);
    error_set(error, "%s", message);
    error->code = told.code;
    return false;
}

bool jail_read(const struct jail_reader *reader, struct error *error)
{
    struct jail_reading reading;
    return jail_read_start(&reading, reader, error) && jail_read_finish(&reading, error);
}

int jail_read_as_program(const struct jail_reader *reader)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    struct error error;
    if (jail_read(reader, &error))
        return 0;
    if (text_starts_with(error.message, reader->name))
        error_append(&error,
                     "; try again, and if that fails too, do not trust what it was reading");
    fputs(error.message, stderr);
    return 1;
}
