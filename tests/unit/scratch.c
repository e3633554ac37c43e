#include "tests/unit/unit.h"

#include <stdlib.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/process.h"
#include "vmm/base/text.h"

int scratch_enter(void **state)
{
    char *path = text_copy("/tmp/cordon-unit-XXXXXX");
    *state = path;
    return mkdtemp(path) ? chdir(path) : -1;
}

int scratch_leave(void **state)
{
    scoped_free char *path = *state;
    struct error error;
    return chdir("/") == 0 && files_remove_tree(path, &error) ? 0 : -1;
}

void scratch_shell(const char *script)
{
    scoped_free char *here = getcwd(NULL, 0);
    setenv("HOME", here, 1);
    setenv("GIT_CONFIG_NOSYSTEM", "1", 1);
    unsetenv("XDG_CONFIG_HOME");
    unsetenv("GIT_CONFIG_GLOBAL");
    scoped_free char *whole = text_format(
        "export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@b GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@b"
        "\n%s",
        script);
    const struct process_options options = {.arguments = (const char *[]){"sh", "-ec", whole, NULL},
                                            .streams = {-1, -1, STDERR_FILENO}};
    struct error error;
    pid_t child = process_spawn(&options, &error);
    assert_succeeds(child > 0);
    if (process_wait(child) != 0)
        fail_msg("this failed: %s", script);
}
