#include "vmm/base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"

pid_t process_spawn(const struct process_options *options, struct error *error)
{
    scoped(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int stream = 0; stream < 3; stream++) {
        if (options->streams[stream] < 0)
            posix_spawn_file_actions_addopen(&actions, stream, "/dev/null", O_RDWR, 0);
        else
            posix_spawn_file_actions_adddup2(&actions, options->streams[stream], stream);
    }
    posix_spawn_file_actions_addclosefrom_np(&actions, 3);
    if (options->directory)
        posix_spawn_file_actions_addchdir_np(&actions, options->directory);

    scoped(posix_spawnattr_destroy) posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              (options->own_session ? POSIX_SPAWN_SETSID : 0));

    pid_t child;
    errno = posix_spawnp(&child, options->arguments[0], &actions, &attributes,
                         (char *const *)options->arguments,
                         options->environment ? (char *const *)options->environment : environ);
    if (errno != 0) {
        error_set_errno(error, "cannot start %s", options->arguments[0]);
        return -1;
    }
    return child;
}

int process_wait(pid_t child)
{
    int status;
    if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return 127;
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

/* Its identifier, start time and the boot's identifier; NULL if it is gone or a zombie. */
static char *describe(long process)
{
    enum {
        FIELDS_FROM_STATE_TO_START = 19
    };
    scoped_free char *path = text_format("/proc/%ld/stat", process);
    scoped_writer struct wire_writer status = {0};
    scoped_writer struct wire_writer boot = {0};
    struct error gone;
    if (!files_read(path, 4096, &status, &gone) ||
        !files_read("/proc/sys/kernel/random/boot_id", 64, &boot, &gone))
        return NULL;
    /* The command's name, in parentheses, may itself hold spaces and parentheses. */
    char *rest = strrchr((char *)status.data, ')');
    if (!rest || text_starts_with(rest, ") Z"))
        return NULL;
    for (int field = 0; field <= FIELDS_FROM_STATE_TO_START; field++)
        strsep(&rest, " ");
    return text_format("%ld %s %.36s", process, strsep(&rest, " ") ?: "", (char *)boot.data);
}

char *process_describe_self(void)
{
    return describe(getpid());
}

bool process_is_alive(const char *description)
{
    scoped_free char *present = description ? describe(strtol(description, NULL, 10)) : NULL;
    return present && text_equal(present, description);
}
