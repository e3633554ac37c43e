#include "vmm/jail/seccomp.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"

extern const struct sock_filter jail_filter[];
extern const unsigned short jail_filter_length;

bool jail_seccomp_check(struct error *error)
{
    const uint32_t action = SECCOMP_RET_KILL_PROCESS;
    return syscall(SYS_seccomp, SECCOMP_GET_ACTION_AVAIL, 0, &action) == 0 ||
           failure(error, "this host offers no seccomp filters; use a kernel that was built with "
                          "CONFIG_SECCOMP_FILTER");
}

bool jail_seccomp_apply(struct error *error)
{
    scoped_free struct sock_filter *filter = allocate(jail_filter_length, sizeof *filter);
    for (size_t index = 0; index < jail_filter_length; index++) {
        filter[index] = jail_filter[index];
        if (filter[index].k == JAIL_SECCOMP_OWN_PROCESS)
            filter[index].k = getpid();
    }
    const struct sock_fprog program = {jail_filter_length, filter};
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) == 0 ||
           failure_errno(error, "cannot apply the seccomp filter");
}
