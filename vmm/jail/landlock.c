#include "vmm/jail/landlock.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"

enum {
    /* These are newer than some <linux/landlock.h>. */
    RIGHT_TRUNCATE = 1 << 14,
    RIGHT_DEVICE_IOCTL = 1 << 15,
    TCP_BIND_AND_CONNECT = 3,
    SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 3,

    RIGHTS_OF_VERSION_2 = (LANDLOCK_ACCESS_FS_REFER << 1) - 1,
    RIGHTS_OF_FILES = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE |
                      RIGHT_TRUNCATE | RIGHT_DEVICE_IOCTL,
    RIGHTS_BEYOND_WRITING =
        LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_BLOCK,
};

/* struct landlock_ruleset_attr as of version 6. Older kernels accept a tail of zeros. */
struct restrictions {
    uint64_t files, network, scopes;
};

int jail_landlock_version(void)
{
    return (int)syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
}

bool jail_landlock_check(int version, struct error *error)
{
    if (version < 1)
        return failure(error, "this host offers no Landlock; use Linux 5.19 or later, with "
                              "landlock in its lsm= boot option");
    return version >= 2 || failure(error, "this host's Landlock (ABI 1) would forbid renames "
                                          "between directories; use Linux 5.19 or later");
}

static struct restrictions all_restrictions(int version)
{
    return (struct restrictions){
        .files = RIGHTS_OF_VERSION_2 |
                 (version >= JAIL_LANDLOCK_WITH_TRUNCATION ? RIGHT_TRUNCATE : 0) |
                 (version >= 5 ? RIGHT_DEVICE_IOCTL : 0),
        .network = version >= 4 ? TCP_BIND_AND_CONNECT : 0,
        .scopes = version >= 6 ? SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS : 0,
    };
}

static bool allow(int ruleset, uint64_t handled, int fd, enum jail_access access)
{
    static const uint64_t rights[] = {
        [JAIL_READ] = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR,
        [JAIL_WRITE] = ~(uint64_t)(RIGHTS_BEYOND_WRITING | RIGHT_DEVICE_IOCTL),
        [JAIL_WRITE_FILES] = (RIGHTS_OF_FILES & ~RIGHT_DEVICE_IOCTL) | LANDLOCK_ACCESS_FS_READ_DIR |
                             LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_REMOVE_FILE,
        [JAIL_DEVICE] = RIGHTS_OF_FILES,
        [JAIL_EXECUTE] = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_EXECUTE,
    };
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return false;
    const struct landlock_path_beneath_attr rule = {
        .allowed_access =
            rights[access] & handled &
            (S_ISDIR(status.st_mode) ? UINT64_MAX : RIGHTS_OF_FILES | LANDLOCK_ACCESS_FS_EXECUTE),
        .parent_fd = fd,
    };
    return syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0;
}

bool jail_landlock_apply(const struct jail_plan *plan, bool placed, struct error *error)
{
    const struct restrictions handled = all_restrictions(jail_landlock_version());
    scoped_fd int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (ruleset < 0)
        return failure_errno(error, "cannot create a Landlock ruleset");
    for (size_t index = 0; index < plan->grant_count; index++) {
        const struct jail_grant *grant = &plan->grants[index];
        scoped_fd int fd = placed ? open(grant->place, O_PATH | O_CLOEXEC) : jail_grant_open(grant);
        if (!allow(ruleset, handled.files, fd, grant->access))
            return failure_errno(error, "cannot bring %s into the jail", grant->source);
    }
    return syscall(SYS_landlock_restrict_self, ruleset, 0) == 0 ||
           failure_errno(error, "cannot apply Landlock");
}
