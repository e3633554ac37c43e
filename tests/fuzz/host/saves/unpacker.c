/* cordon-unpack-snapshot as a thread, without its jail, so that its code guides the fuzzer. */
#include "vmm/host/store/unpacker.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/fuzz/tools.h"
#include "vmm/confined/archive/records.h"

static struct {
    pthread_t thread;
    int input, output;
    char *directory;
    bool whole, succeeded;
    struct error error;
} job;

static void *work(void *unused)
{
    job.succeeded = records_unpack(job.input, job.output, job.directory, job.whole, &job.error);
    shutdown(job.output, SHUT_RDWR);
    return unused;
}

REPLACE(unpacker_start, start_thread);
bool start_thread(struct unpacker *unpacker, const struct runtime *runtime,
                  const char *const *command, int input, int output, struct error *error)
{
    (void)runtime, (void)error;
    signal(SIGPIPE, SIG_IGN);
    job.input = input;
    job.output = dup(output);
    job.directory = text_copy(command[1]);
    job.whole = text_equal(command[2], "whole");
    fuzz_require(pthread_create(&job.thread, NULL, work, NULL) == 0);
    unpacker->process = 1;
    return true;
}

REPLACE(unpacker_finish, join_thread);
bool join_thread(struct unpacker *unpacker, struct error *error)
{
    pthread_join(job.thread, NULL);
    unpacker->process = 0;
    close_fd(&job.output);
    free_pointer(&job.directory);
    *error = job.error;
    return job.succeeded;
}

REPLACE(unpacker_explain, explain_thread);
bool explain_thread(struct unpacker *unpacker, struct error *error)
{
    if (error->code == EPIPE || error->code == ECONNRESET)
        join_thread(unpacker, error);
    return false;
}

/* Its caller has closed the other end of its socket. */
REPLACE(unpacker_abandon, abandon_thread);
void abandon_thread(struct unpacker *unpacker)
{
    if (unpacker->process)
        join_thread(unpacker, &(struct error){0});
}
