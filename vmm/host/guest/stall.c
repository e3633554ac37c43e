#include "vmm/host/guest/stall.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/clock.h"
#include "vmm/base/io.h"
#include "vmm/base/path.h"
#include "vmm/shared/control/control.h"

static _Thread_local struct {
    int stream;
    char directory[PATH_MAX];
} minded;

bool stall_check(const char *directory, struct error *error)
{
    scoped_free char *path = path_join(directory, FILE_RUNNING);
    struct stat status;
    if (lstat(path, &status) < 0 || (status.st_size != ENOSPC && status.st_size != EDQUOT))
        return true;
    errno = (int)status.st_size;
    return failure_errno(error, "the sandbox is waiting to write to the host's disk");
}

bool stall_is_cause(const struct error *error)
{
    return error->code == ENOSPC || error->code == EDQUOT;
}

void stall_mind(int stream, const char *directory)
{
    minded.stream = stream;
    snprintf(minded.directory, sizeof minded.directory, "%s", directory);
}

bool stall_wait(int stream, short events, int64_t deadline, struct error *error)
{
    for (;;) {
        int64_t left = MAX(deadline - clock_milliseconds(), 0);
        if (io_wait(stream, events, (int)MIN(left, STALL_CHECK_MILLISECONDS)))
            return true;
        if (minded.stream == stream && minded.directory[0] && !stall_check(minded.directory, error))
            return false;
        if (left <= STALL_CHECK_MILLISECONDS) {
            errno = ETIMEDOUT;
            return failure_errno(error, "%s",
                                 events & POLLOUT ? "the guest has stopped reading"
                                                  : "the guest did not answer");
        }
    }
}
