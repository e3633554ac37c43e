#include "tests/unit/host/review/local_programs.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/io.h"
#include "vmm/confined/review/answers.h"
#include "vmm/confined/review/quarantine/quarantine.h"
#include "vmm/host/reader/programs.h"

static const struct wire_writer *script;

struct reader_process {
    pthread_t thread;
    char *directory;
    int socket, account;
};

void local_programs_prepare(void)
{
    signal(SIGPIPE, SIG_IGN);
}

void local_programs_script(const struct wire_writer *frames)
{
    script = frames;
}

static void *serve(void *context)
{
    struct reader_process *process = context;
    scoped_fd int socket = process->socket;
    struct error error;
    char ignored[256];
    if (!script)
        answers_serve(socket, fcntl(process->account, F_DUPFD_CLOEXEC, 0), process->directory,
                      &error);
    else if (io_write(socket, script->data, script->size, &error))
        while (read(socket, ignored, sizeof ignored) > 0)
            continue;
    return NULL;
}

struct reader_process *programs_start_reader(const char *directory, uint32_t required_layers,
                                             int socket, int account, struct error *error)
{
    (void)required_layers, (void)error;
    struct reader_process *process = allocate(1, sizeof *process);
    process->directory = text_copy(directory);
    process->socket = fcntl(socket, F_DUPFD_CLOEXEC, 0);
    process->account = fcntl(account, F_DUPFD_CLOEXEC, 0);
    if (pthread_create(&process->thread, NULL, serve, process) != 0)
        abort();
    return process;
}

char *programs_end_reader(struct reader_process *process)
{
    shutdown(process->account, SHUT_RD);
    pthread_join(process->thread, NULL);
    close_fd(&process->account);
    free(process->directory);
    free(process);
    return NULL;
}

pid_t programs_start_quarantine(const char **arguments, const int streams[3], struct error *error)
{
    (void)error;
    pid_t child = fork();
    if (child != 0)
        return child;
    for (int stream = 0; stream < 3; stream++)
        dup2(streams[stream] < 0 ? open("/dev/null", O_RDWR | O_CLOEXEC) : streams[stream], stream);
    close_range(3, ~0U, 0);
    _exit(quarantine_run((char **)arguments));
}
