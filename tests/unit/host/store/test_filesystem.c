/* The calls below take the place of libc's, and play a filesystem that lacks one thing. */
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/host/store/filesystem.h"

static enum lack {
    NOTHING,
    LOCKS,
    EXCLUSION,
    LINKS,
    HOLES,
    EXCHANGES,
    SOCKETS,
    SPACE,
} lacking;

static int refuse(int code)
{
    errno = code;
    return -1;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int flock(int fd, int operation)
{
    if (lacking == LOCKS)
        return refuse(ENOLCK);
    return lacking == EXCLUSION ? 0 : (int)syscall(SYS_flock, fd, operation);
}

int link(const char *from, const char *to)
{
    if (lacking == LINKS || lacking == SPACE)
        return refuse(lacking == LINKS ? EPERM : ENOSPC);
    return linkat(AT_FDCWD, from, AT_FDCWD, to, 0);
}

int ftruncate(int fd, off_t size)
{
    return lacking == HOLES ? posix_fallocate(fd, 0, size) : (int)syscall(SYS_ftruncate, fd, size);
}

int renameat2(int source, const char *from, int target, const char *to, unsigned flags)
{
    return lacking == EXCHANGES ? refuse(EINVAL)
                                : (int)syscall(SYS_renameat2, source, from, target, to, flags);
}

int listen(int fd, int backlog)
{
    return lacking == SOCKETS ? refuse(EOPNOTSUPP) : (int)syscall(SYS_listen, fd, backlog);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static bool check(const char *home, enum lack lack, struct error *error)
{
    mkdir(home, 0700);
    lacking = lack;
    bool fit = filesystem_check(&(struct runtime){.locations.home = (char *)home}, error);
    lacking = NOTHING;
    return fit;
}

static void names_what_is_lacking_every_time(unused_state)
{
    static const char *const names[] = {
        [LOCKS] = "without file locks",          [EXCLUSION] = "without file locks",
        [LINKS] = "without hard links",          [HOLES] = "without sparse files",
        [EXCHANGES] = "without RENAME_EXCHANGE", [SOCKETS] = "without Unix sockets",
    };
    struct error error;
    for (enum lack lack = LOCKS; lack <= SOCKETS; lack++) {
        assert_false(check("state", lack, &error));
        assert_non_null(strstr(error.message, names[lack]));
        assert_non_null(strstr(error.message, "; set CORDON_HOME"));
    }
}

static void a_full_disk_is_only_full(unused_state)
{
    struct error error;
    assert_false(check("state", SPACE, &error));
    assert_int_equal(error.code, ENOSPC);
    assert_null(strstr(error.message, "CORDON_HOME"));
}

static void a_directory_is_checked_once_and_its_copy_again(unused_state)
{
    struct error error;
    assert_succeeds(check("state", NOTHING, &error));
    scratch_shell("rmdir state/staging; cp -a state copy");
    assert_succeeds(check("state", LINKS, &error));
    assert_false(files_exist("state/staging"));
    assert_false(check("copy", LINKS, &error));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(names_what_is_lacking_every_time),
        scratch_test(a_full_disk_is_only_full),
        scratch_test(a_directory_is_checked_once_and_its_copy_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
