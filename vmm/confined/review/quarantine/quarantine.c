#include "vmm/confined/review/quarantine/quarantine.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/path.h"
#include "vmm/base/process.h"
#include "vmm/jail/reader.h"
#include "vmm/shared/review/bounds.h"

/* Where distributions and package managers keep shared libraries. */
static const char *const library_places[] = {
    "/lib",           "/lib64",     "/usr/lib",   "/usr/lib64",
    "/usr/local/lib", "/nix/store", "/gnu/store", "/home/linuxbrew/.linuxbrew"};

struct grants {
    struct jail_grant *items;
    size_t count;
};

/* The jail wants none within another. */
static void grant(struct grants *grants, const char *path, enum jail_access access)
{
    for (size_t index = 0; index < grants->count; index++) {
        if (path_is_within(path, grants->items[index].place))
            return;
    }
    if (files_exist(path))
        *array_append(grants->items, grants->count) = JAIL_GRANT(path, access);
}

/* A git that was installed under a PREFIX is PREFIX/libexec/git-core/git. Allocated. */
static char *find_own_libraries(const char *git)
{
    const char *end = strstr(git, "/libexec/");
    return text_format("%.*s/lib", end ? (int)(end - git) : 0, git);
}

static bool become_git(void *command, struct error *error)
{
    char **words = command;
    scoped_free char *libraries = find_own_libraries(words[0]);
    /* Without /proc, the loader cannot find libraries by where the program is. */
    scoped_free char *search = text_format("LD_LIBRARY_PATH=%s", libraries);
    execve(words[0], words, (char *[]){(char[]){"GIT_CONFIG_NOSYSTEM=1"}, search, NULL});
    error_set_errno(error, "cannot start %s in its jail", words[0]);
    fprintf(stderr, "%s\n", error->message);
    _exit(GIT_NOT_JAILED);
}

static int run(const struct jail_reader *reader)
{
    struct jail_reading reading;
    struct error error;
    if (!jail_read_start(&reading, reader, &error)) {
        fprintf(stderr, "%s\n", error.message);
        return GIT_NOT_JAILED;
    }
    /* Whoever feeds git must notice if it stops reading. Git dies with this process. */
    close(STDIN_FILENO);
    alarm(BOUNDS_PROCESS_SECONDS);
    return process_wait(reading.jail.prisoner);
}

int quarantine_run(char **arguments)
{
    char **command = arguments + 5;
    while (!text_equal(*command++, "--"))
        continue;
    scoped_free char *libraries = find_own_libraries(command[0]);
    struct grants grants = {0};
    for (size_t index = 0; index < ARRAY_LENGTH(library_places); index++)
        grant(&grants, library_places[index], JAIL_EXECUTE);
    grant(&grants, libraries, JAIL_EXECUTE);
    grant(&grants, command[0], JAIL_EXECUTE);
    grant(&grants, "/etc/ld.so.cache", JAIL_READ);
    grant(&grants, "/dev/null", JAIL_DEVICE);
    grant(&grants, "/dev/urandom", JAIL_DEVICE);
    grant(&grants, arguments[4], text_equal(arguments[3], "write") ? JAIL_WRITE_FILES : JAIL_READ);
    for (char **objects = arguments + 5; objects < command - 1; objects++)
        grant(&grants, *objects, JAIL_READ);

    scoped_free struct jail_grant *granted = grants.items;
    prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    return run(&(struct jail_reader){
        .name = "git in its jail",
        .work = become_git,
        .context = command,
        .executes = true,
        .descriptors = (int[]){STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO},
        .descriptor_count = 3,
        .grants = granted,
        .grant_count = grants.count,
        .memory = bounds_memory(),
        .file_size = strtoull(arguments[2], NULL, 10),
        .required = strtoul(arguments[1], NULL, 10),
    });
}
