/* Git's real jail, with bash in git's place, on files and a socket that the test has made. */
#include <netinet/in.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/unit/unit.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"
#include "vmm/base/process.h"
#include "vmm/base/text.h"
#include "vmm/confined/review/quarantine/quarantine.h"

/* The script has the scratch directory for its first argument. */
static bool succeeds(const char *access, const char *script)
{
    scratch_shell(
        "mkdir -p repository objects; echo text | tee repository/own objects/pack >secret;"
        "cp /bin/true repository/program");
    scoped_free char *top = realpath(".", NULL);
    scoped_free char *repository = realpath("repository", NULL);
    scoped_free char *objects = realpath("objects", NULL);
    scoped_free char *bash = realpath("/bin/bash", NULL);
    const char *arguments[] = {"",   "0",      "1000", access, repository, objects, "--",
                               bash, "--norc", "-ec",  script, "bash",     top,     NULL};
    pid_t warden = fork();
    if (warden == 0)
        _exit(quarantine_run((char **)arguments));
    return process_wait(warden) == 0;
}

static void it_has_only_its_repository_and_the_objects(unused_state)
{
    assert_true(succeeds("read", "read a <$1/repository/own; read a <$1/objects/pack"));
    assert_true(succeeds("write", "echo a >$1/repository/new"));
    assert_false(succeeds("read", "echo a >$1/repository/new"));
    assert_false(succeeds("write", "echo a >$1/objects/pack"));
    assert_false(succeeds("write", "read a <$1/secret"));
    assert_false(succeeds("write", "printf %2000s a >$1/repository/new"));
}

static void it_starts_no_process_and_no_other_program(unused_state)
{
    assert_false(succeeds("write", "(:)"));
    assert_false(succeeds("write", "exec /bin/true"));
    assert_false(succeeds("write", "exec $1/repository/program"));
}

static void it_makes_no_socket(unused_state)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    scoped_fd int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_true(bind(listener, (struct sockaddr *)&address, size) == 0 &&
                listen(listener, 1) == 0 &&
                getsockname(listener, (struct sockaddr *)&address, &size) == 0);
    scoped_free char *script =
        text_format("exec 3<>/dev/tcp/127.0.0.1/%d", ntohs(address.sin_port));
    assert_false(succeeds("write", script));
    assert_false(io_wait(listener, POLLIN, 0));
    scoped_free char *outside = text_format("bash -c '%s'", script);
    scratch_shell(outside);
    assert_true(io_wait(listener, POLLIN, -1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(it_has_only_its_repository_and_the_objects),
        scratch_test(it_starts_no_process_and_no_other_program),
        scratch_test(it_makes_no_socket),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
