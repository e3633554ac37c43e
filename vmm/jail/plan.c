#include "vmm/jail/plan.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

int jail_grant_open(const struct jail_grant *grant)
{
    if (grant->unmasked)
        return open(grant->source, O_PATH | O_CLOEXEC);
    const struct open_how how = {
        .flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
        .resolve = RESOLVE_NO_SYMLINKS,
    };
    return (int)syscall(SYS_openat2, AT_FDCWD, grant->source, &how, sizeof how);
}
