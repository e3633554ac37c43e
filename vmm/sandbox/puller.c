#include "vmm/sandbox/puller.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/process.h"
#include "vmm/base/text.h"

/* Passes its notices on, and returns its result or puts its failure in `error`. Closes `fd`. */
static char *follow(const struct runtime *runtime, int fd, struct error *error)
{
    FILE *lines = fdopen(fd, "r");
    if (!lines)
        abort(); /* only for want of memory */
    scoped_free char *line = NULL;
    char *result = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, lines) > 1;) {
        line[strcspn(line, "\n")] = '\0';
        if (line[0] == PULLER_FAILURE)
            error_set(error, "%s", line + 1);
        else if (line[0] == PULLER_RESULT && !result)
            result = text_copy(line + 1);
        else
            runtime_notify(runtime, "%s", line + 1);
    }
    fclose(lines);
    return result;
}

char *puller_run(const struct runtime *runtime, const char *kind, const char *reference,
                 struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        error_set_errno(error, "cannot create a pipe");
        return NULL;
    }
    scoped_fd int reports = ends[0];
    scoped_free char *program = text_format("%s/cordon-image", runtime->locations.resources);
    const struct process_options options = {
        .arguments = (const char *[]){program, kind, "provide", "--", reference, NULL},
        /* A terminal gets a progress bar. Anything else may be a log with a format of its own. */
        .streams = {-1, ends[1], isatty(STDERR_FILENO) ? STDERR_FILENO : -1},
    };
    pid_t child = process_spawn(&options, error);
    close(ends[1]);
    if (child < 0)
        return NULL;
    error_set(error, "pulling %s was cut short; try `cordon %s pull %s`", reference, kind,
              reference);
    scoped_free char *result = follow(runtime, take_fd(&reports), error);
    return process_wait(child) == 0 ? take_pointer(&result) : NULL;
}
