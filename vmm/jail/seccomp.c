#include "vmm/jail/seccomp.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"

extern const struct sock_fprog jail_filters[JAIL_PROFILE_COUNT];

bool jail_seccomp_check(struct error *error)
{
    const uint32_t action = SECCOMP_RET_KILL_PROCESS;
    return syscall(SYS_seccomp, SECCOMP_GET_ACTION_AVAIL, 0, &action) == 0 ||
           failure(error, "this host offers no seccomp filters; use a kernel that was built with "
                          "CONFIG_SECCOMP_FILTER");
}

bool jail_seccomp_apply(enum jail_profile profile, struct error *error)
{
    const struct sock_fprog *compiled = &jail_filters[profile];
    scoped_free struct sock_filter *filter = allocate(compiled->len, sizeof *filter);
    for (size_t index = 0; index < compiled->len; index++) {
        filter[index] = compiled->filter[index];
        if (filter[index].k == JAIL_SECCOMP_OWN_PROCESS)
            filter[index].k = getpid();
    }
    const struct sock_fprog program = {compiled->len, filter};
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) == 0 ||
           failure_errno(error, "cannot apply the seccomp filter");
}
