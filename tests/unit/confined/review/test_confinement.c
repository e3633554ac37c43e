/* The set-up of cordon-reader, around harmless work on files that the test has made. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/unit/unit.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/process.h"
#include "vmm/confined/review/confinement.h"
#include "vmm/shared/review/bounds.h"

#define WORK(name)                                                                                 \
    static bool name(__attribute__((unused)) void *directory,                                      \
                     __attribute__((unused)) struct error *error)

/* In a process of its own, as the set-up lowers its caller's limits. */
static void assert_ends(bool (*work)(void *, struct error *), const char *expected)
{
    struct error error = {.message = "well"};
    scoped_writer struct wire_writer said = {0};
    scratch_shell("mkdir -p packs; echo text >packs/pack; echo text >secret");
    pid_t warden = fork();
    if (warden == 0) {
        struct error failed;
        if (!confinement_run_reader(work, realpath("packs", NULL), 0, &failed))
            error = failed;
        _exit(!files_replace("said", error.message, strlen(error.message), DURABILITY_PROCESS,
                             &error));
    }
    assert_int_equal(process_wait(warden), 0);
    assert_succeeds(files_read("said", sizeof error.message, &said, &error));
    if (!strstr((char *)said.data, expected))
        fail_msg("%s", said.data);
}

static bool opens(const char *directory, const char *name, int flags)
{
    scoped_free char *path = text_format("%s/%s", directory, name);
    scoped_fd int fd = open(path, flags | O_CLOEXEC, 0600);
    return fd >= 0;
}

WORK(open_files)
{
    return (opens(directory, "pack", O_RDONLY) && !opens(directory, "pack", O_WRONLY) &&
            !opens(directory, "new", O_WRONLY | O_CREAT) &&
            !opens(directory, "../secret", O_RDONLY)) ||
           failure(error, "the wrong files are in reach");
}

WORK(make_socket)
{
    return socket(AF_UNIX, SOCK_STREAM, 0) >= 0;
}

WORK(execute)
{
    return execv("/bin/true", (char **)(const char *[]){"true", NULL}) == 0;
}

/* As `allocate` would, without touching any. */
WORK(reserve_memory)
{
    if (mmap(NULL, 2 * bounds_memory(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) ==
        MAP_FAILED)
        abort();
    return true;
}

static void files_sockets_and_programs_are_refused(unused_state)
{
    assert_ends(open_files, "well");
    assert_ends(make_socket, "the jailed reader was killed by seccomp");
    assert_ends(execute, "the jailed reader was killed by seccomp");
    assert_ends(reserve_memory, "the jailed reader needed more than");
}

int main(void)
{
    const struct CMUnitTest tests[] = {scratch_test(files_sockets_and_programs_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
