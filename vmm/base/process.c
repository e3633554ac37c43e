#include "vmm/base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"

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
