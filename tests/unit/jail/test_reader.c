/* Readers that do harmless things to files that the test has made, or that pass their limits. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/unit/unit.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/io.h"
#include "vmm/base/units.h"
#include "vmm/jail/reader.h"

#define WORK(name)                                                                                 \
    static bool name(__attribute__((unused)) void *context,                                        \
                     __attribute__((unused)) struct error *error)

static char *input, *output, *secret;
static int kept, dropped;

static bool opens(const char *directory, const char *name, int flags)
{
    scoped_free char *path = text_format("%s%s", directory, name);
    scoped_fd int fd = open(path, flags | O_CLOEXEC, 0600);
    return fd >= 0;
}

static bool run(bool (*work)(void *, struct error *), uint32_t seconds, struct error *error)
{
    scratch_shell("mkdir -p in out; echo text >in/file; echo text >secret");
    scoped_free char *granted = input = realpath("in", NULL);
    scoped_free char *written = output = realpath("out", NULL);
    scoped_free char *hidden = secret = realpath("secret", NULL);
    scoped_fd int before = dropped = open("secret", O_RDONLY | O_CLOEXEC);
    scoped_fd int result = kept = open("result", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    const struct jail_grant grants[] = {JAIL_GRANT(granted, JAIL_READ),
                                        JAIL_GRANT(written, JAIL_WRITE_FILES)};
    const struct jail_reader reader = {
        .name = "it",
        .work = work,
        .descriptors = (int[]){-1, result},
        .descriptor_count = 2,
        .grants = grants,
        .grant_count = ARRAY_LENGTH(grants),
        .memory = 64 * MEBIBYTE,
        .seconds = seconds,
        .file_size = MEBIBYTE,
    };
    assert_true(hidden && before >= 0);
    return jail_read(&reader, error);
}

static void expect_failure(bool (*work)(void *, struct error *), const char *start)
{
    struct error error = {0};
    assert_false(run(work, 100, &error));
    if (!text_starts_with(error.message, start))
        fail_msg("%s", error.message);
}

WORK(use_only_what_is_given)
{
    char byte;
    return (opens(input, "/file", O_RDONLY) && opens(output, "/new", O_WRONLY | O_CREAT) &&
            io_write(kept, "done\n", 5, error) && !opens(input, "/file", O_WRONLY) &&
            !opens(secret, "", O_RDONLY) && read(dropped, &byte, 1) < 0) ||
           failure(error, "the wrong files are in reach");
}

static void reader_has_only_what_it_is_given(unused_state)
{
    struct error error = {0};
    assert_succeeds(run(use_only_what_is_given, 100, &error));
    scratch_shell("test -f out/new && grep -q done result");
}

WORK(make_socket)
{
    return socket(AF_UNIX, SOCK_STREAM, 0) >= 0;
}

WORK(execute)
{
    return execv("/bin/true", (char **)(const char *[]){"true", NULL}) == 0;
}

/* The sanitizer's malloc has its own way to fail, so this does what `allocate` does. */
WORK(take_memory)
{
    if (mmap(NULL, 128 * MEBIBYTE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)
        abort();
    return true;
}

WORK(crash)
{
    errno = 0;
    abort();
}

WORK(write_far)
{
    return io_write_at(kept, "x", 1, MEBIBYTE, error);
}

WORK(wait_long)
{
    return !io_wait(-1, 0, 60000);
}

static void parent_learns_why_a_reader_died(unused_state)
{
    expect_failure(make_socket, "it was killed by seccomp");
    expect_failure(execute, "it was killed by seccomp");
    expect_failure(take_memory, "it needed more than 64");
    expect_failure(crash, "it died of SIGABRT");
    expect_failure(write_far, "it wrote a file of more than 1");
    struct error error = {0};
    assert_false(run(wait_long, 1, &error));
    assert_string_equal(error.message, "it took more than 1 seconds");
}

WORK(fail_rudely)
{
    memset(error->message, '\033', sizeof error->message);
    error->code = ENOSPC;
    return false;
}

static void error_of_a_reader_is_made_printable(unused_state)
{
    struct error error = {0};
    assert_false(run(fail_rudely, 100, &error));
    assert_int_equal(error.code, ENOSPC);
    assert_true(error.message[0] && !strchr(error.message, '\033'));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(reader_has_only_what_it_is_given),
        scratch_test(parent_learns_why_a_reader_died),
        scratch_test(error_of_a_reader_is_made_printable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
