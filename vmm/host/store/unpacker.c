#include "vmm/host/store/unpacker.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/process.h"
#include "vmm/host/policy/resolve.h"

bool unpacker_start(struct unpacker *unpacker, const struct runtime *runtime,
                    const char *const *command, int input, int output, struct error *error)
{
    scoped_fd int complaint = memfd_create("complaint", MFD_CLOEXEC);
    if (complaint < 0)
        return failure_errno(error, "cannot create a file in memory");
    scoped_free char *program = text_format("%s/%s", runtime->locations.resources, command[0]);
    uint32_t demands;
    if (!policy_read_jail_demands(&demands, error))
        return false;
    scoped_free char *required = text_format("%u", demands);
    const char *arguments[8] = {program};
    size_t count = 1;
    for (; command[count]; count++)
        arguments[count] = command[count];
    arguments[count] = required;
    const char *libraries = getenv("LD_LIBRARY_PATH");
    scoped_free char *variable = libraries ? text_format("LD_LIBRARY_PATH=%s", libraries) : NULL;
    const struct process_options options = {.arguments = arguments,
                                            .environment = (const char *[]){variable, NULL},
                                            .streams = {input, output, complaint}};
    pid_t process = process_spawn(&options, error);
    if (process > 0)
        *unpacker = (struct unpacker){process, take_fd(&complaint)};
    return process > 0;
}

bool unpacker_finish(struct unpacker *unpacker, struct error *error)
{
    int status = process_wait(unpacker->process);
    scoped_fd int complaint = unpacker->complaint;
    *unpacker = (struct unpacker){0};
    char reason[sizeof error->message] = "";
    if (status != 0 && pread(complaint, reason, sizeof reason - 1, 0) > 0)
        return failure(error, "%s", reason);
    return status == 0 || failure(error, "its unpacker ended with status %d; try again", status);
}

bool unpacker_explain(struct unpacker *unpacker, struct error *error)
{
    if (unpacker->process && (error->code == EPIPE || error->code == ECONNRESET))
        unpacker_finish(unpacker, error);
    return false;
}

void unpacker_abandon(struct unpacker *unpacker)
{
    if (unpacker->process && kill(unpacker->process, SIGKILL) == 0)
        unpacker_finish(unpacker, &(struct error){0});
}

bool unpacker_connect(int *ours, int *theirs, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return failure_errno(error, "cannot create a socket");
    *ours = ends[0];
    *theirs = ends[1];
    return true;
}
