#include "vmm/host/policy/account.h"

#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/process.h"
#include "vmm/base/text.h"

/* Takes over `fd`, which yields lines as in /etc/passwd. */
static char *search(int fd, uid_t user)
{
    FILE *lines = fd < 0 ? NULL : fdopen(fd, "r");
    if (!lines) {
        close_fd(&fd);
        return NULL;
    }
    struct passwd entry, *found;
    char strings[4096], *home = NULL;
    while (!home && fgetpwent_r(lines, &entry, strings, sizeof strings, &found) == 0) {
        /* A name with a sign stands for entries of NIS. */
        if (entry.pw_uid == user && entry.pw_name[0] != '+' && entry.pw_name[0] != '-')
            home = text_copy(entry.pw_dir);
    }
    (void)fclose(lines);
    return home;
}

/* For an account that is kept elsewhere, as in LDAP. */
static char *ask_getent(uid_t user)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return NULL;
    scoped_free char *number = text_format("%u", user);
    const struct process_options options = {
        .arguments = (const char *[]){"/usr/bin/getent", "passwd", number, NULL},
        .environment = (const char *[]){NULL},
        .streams = {-1, ends[1], -1}};
    struct error absent;
    pid_t child = process_spawn(&options, &absent);
    close(ends[1]);
    char *home = search(ends[0], user);
    if (child > 0)
        process_wait(child);
    return home;
}

char *account_find_home(uid_t user)
{
    return search(open("/etc/passwd", O_RDONLY | O_CLOEXEC), user) ?: ask_getent(user);
}
