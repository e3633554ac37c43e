#include "vmm/base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/threads.h"
#include "vmm/base/unix_socket.h"

enum {
    REAPER_STACK_SIZE = 128 << 10
};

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

static bool leaves_zombies;

void process_expect_short_life(void)
{
    leaves_zombies = true;
}

static void *reap(void *child)
{
    process_wait((pid_t)(intptr_t)child);
    return NULL;
}

int process_spawn_peer(const char *const *arguments, const char *const *environment,
                       bool with_output, struct error *error)
{
    scoped_fd int ours = -1, theirs = -1;
    if (!unix_socket_pair(&ours, &theirs, error))
        return -1;
    const struct process_options options = {
        .arguments = arguments,
        .environment = environment ?: (const char *const[]){NULL},
        .directory = "/",
        .streams = {theirs, with_output ? theirs : -1, -1},
        .own_session = true,
    };
    pid_t child = process_spawn(&options, error);
    if (child < 0)
        return -1;
    /* If there is no thread to be had, the cost is one zombie until this process ends. */
    if (!leaves_zombies)
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is only carried */
        threads_start(NULL, REAPER_STACK_SIZE, reap, (void *)(intptr_t)child);
    return take_fd(&ours);
}

void process_withdraw(int *kept, size_t count, bool speaks)
{
    const int first = STDERR_FILENO + 1, end = first + (int)count;
    setsid();
    for (size_t index = 0; index < count; index++)
        kept[index] = fcntl(kept[index], F_DUPFD, end);
    int nothing = open("/dev/null", O_RDWR);
    for (int stream = 0; stream < (speaks ? STDERR_FILENO : first); stream++)
        dup2(nothing, stream);
    for (int place = first; place < end; place++) {
        close(place);
        kept[place - first] = dup3(kept[place - first], place, O_CLOEXEC);
    }
    closefrom(end);
}

int process_wait(pid_t child)
{
    int status;
    if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return 127;
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

char *process_describe_boot(void)
{
    scoped_writer struct wire_writer boot = {0};
    struct error unknown;
    return files_read("/proc/sys/kernel/random/boot_id", 64, &boot, &unknown)
               ? text_format("%.36s", (char *)boot.data)
               : NULL;
}

/* Its identifier, start time and the boot's identifier; NULL if it is gone or a zombie. */
static char *describe(long process)
{
    enum {
        FIELDS_FROM_STATE_TO_START = 19
    };
    scoped_free char *path = text_format("/proc/%ld/stat", process);
    scoped_writer struct wire_writer status = {0};
    scoped_free char *boot = process_describe_boot();
    struct error gone;
    if (!boot || !files_read(path, 4096, &status, &gone))
        return NULL;
    /* The command's name, in parentheses, may itself hold spaces and parentheses. */
    char *rest = strrchr((char *)status.data, ')');
    if (!rest || text_starts_with(rest, ") Z"))
        return NULL;
    for (int field = 0; field <= FIELDS_FROM_STATE_TO_START; field++)
        strsep(&rest, " ");
    return text_format("%ld %s %s", process, strsep(&rest, " ") ?: "", boot);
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

sigset_t process_block_signals(const int *numbers)
{
    sigset_t signals;
    sigemptyset(&signals);
    for (; *numbers; numbers++)
        sigaddset(&signals, *numbers);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    return signals;
}

uint64_t process_raise_descriptor_limit(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur;
}
