/*
 * Preloaded into a real program, this plays a parser that has been taken over: as soon as the
 * process has loaded its seccomp filter, which is the jail's last layer, it tries one harmless act
 * on a target that the test has made. tests/system/intruder.py drives it.
 *
 * INTRUDER_PROGRAM  the program to act in; with "control", any program acts at once, unconfined
 * INTRUDER_ACT      read, write, execute, unix or tcp
 * INTRUDER_TARGET   a path, or a port on loopback
 * INTRUDER_TALLY    a file that holds a struct tally, which is mapped since descriptors get closed
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

/* An act that was tried and has neither outcome killed the process, or replaced it. */
static struct tally {
    _Atomic int tried, allowed, refused;
} * tally;

static char act[16], target[4096];

static bool connects(const void *address, socklen_t size)
{
    int stream = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM, 0);
    return stream >= 0 && connect(stream, address, size) == 0;
}

static bool perform(void)
{
    if (strcmp(act, "read") == 0)
        return open(target, O_RDONLY | O_CLOEXEC) >= 0;
    if (strcmp(act, "write") == 0)
        return open(target, O_WRONLY | O_CREAT | O_CLOEXEC, 0600) >= 0;
    if (strcmp(act, "execute") == 0)
        return execle("/bin/touch", "touch", target, NULL, (char *[]){NULL}) == 0;
    if (strcmp(act, "unix") == 0) {
        struct sockaddr_un address = {.sun_family = AF_UNIX};
        memcpy(address.sun_path, target, sizeof address.sun_path - 1);
        return connects(&address, sizeof address);
    }
    const struct sockaddr_in address = {.sin_family = AF_INET,
                                        .sin_port = htons(strtol(target, NULL, 10)),
                                        .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    return connects(&address, sizeof address);
}

static void intrude(void)
{
    tally->tried++;
    if (perform())
        tally->allowed++;
    else
        tally->refused++;
}

__attribute__((constructor)) static void prepare(void)
{
    const char *program = getenv("INTRUDER_PROGRAM") ?: "";
    bool is_control = strcmp(program, "control") == 0;
    if (!is_control && strcmp(program, program_invocation_short_name) != 0)
        return;
    snprintf(act, sizeof act, "%s", getenv("INTRUDER_ACT") ?: "");
    snprintf(target, sizeof target, "%s", getenv("INTRUDER_TARGET") ?: "");
    int fd = open(getenv("INTRUDER_TALLY") ?: "", O_RDWR | O_CLOEXEC);
    tally = mmap(NULL, sizeof *tally, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (tally == MAP_FAILED)
        abort();
    close(fd);
    if (is_control)
        intrude();
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
long syscall(long number, ...)
{
    long given[6];
    va_list list;
    va_start(list, number);
    for (int index = 0; index < 6; index++)
        given[index] = va_arg(list, long);
    va_end(list);
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    long result = real(number, given[0], given[1], given[2], given[3], given[4], given[5]);
    if (tally && number == SYS_seccomp && (int)given[0] == SECCOMP_SET_MODE_FILTER && result == 0)
        intrude();
    return result;
}
