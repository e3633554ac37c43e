/*
 * cordon-emulator RESOURCES HOME: owns one emulated host, from boot to clean-up. Its stdin is the
 * locked folder of the host's files, and its stdout takes one reply: whether the host is up.
 */
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/locations.h"
#include "vmm/base/process.h"
#include "vmm/base/units.h"
#include "vmm/base/unix_socket.h"
#include "vmm/emulator/protocol.h"
#include "vmm/emulator/supervisor/relay.h"

enum {
    FOLDER_FD = STDIN_FILENO,
    REPORT_FD = STDOUT_FILENO,
    DEFAULT_IDLE_SECONDS = 120,
    /* Memory is committed as it is used, so even a small machine can offer room for 5 GiB. */
    LEAST_DEFAULT_MEBIBYTES = 6 << 10,
    MOST_DEFAULT_MEBIBYTES = 16 << 10,
};

struct supervisor {
    struct locations locations;
    char *socket_path, *log_path;
    unsigned long idle_seconds, mebibytes;
    uint64_t descriptor_limit;
    struct system system;
    struct hardware hardware;
    int port, listener;
};

/* Leaves `value` alone if the variable is not set. */
static bool read_setting(const char *name, const char *unit, unsigned long least,
                         unsigned long most, unsigned long *value, struct error *error)
{
    const char *text = getenv(name);
    if (!text || !text[0])
        return true;
    return units_parse_count(text, least, most, value, error) ||
           failure(error, "%s is not valid; set it to a number of %s from %lu to %lu", name, unit,
                   least, most);
}

static bool read_settings(struct supervisor *supervisor, struct error *error)
{
    long half = (sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) >> 20) / 2;
    supervisor->mebibytes = MIN(MAX(half, LEAST_DEFAULT_MEBIBYTES), MOST_DEFAULT_MEBIBYTES);
    supervisor->idle_seconds = DEFAULT_IDLE_SECONDS;
    return read_setting("CORDON_EMULATOR_IDLE", "seconds", 1, 1000000, &supervisor->idle_seconds,
                        error) &&
           read_setting("CORDON_EMULATOR_MEMORY", "MiB", 512, 512 << 10, &supervisor->mebibytes,
                        error);
}

static bool open_log(const char *path, struct error *error)
{
    scoped_fd int log = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600);
    return (log >= 0 && dup2(log, STDERR_FILENO) >= 0) ||
           failure_errno(error, "cannot write %s", path);
}

/* In these folders files are replaced rather than edited, so their contents can stay cached. */
static bool send_setup(const struct supervisor *supervisor, struct error *error)
{
    char name[HOST_NAME_MAX + 1] = "";
    gethostname(name, sizeof name);
    scoped_text_list struct text_list folders = {0};
    text_list_add(&folders, "/usr");
    text_list_add(&folders, supervisor->locations.resources);
    text_list_add(&folders, supervisor->locations.home);
    scoped_writer struct wire_writer setup = {0};
    wire_put_text(&setup, name);
    wire_put_text_list(&setup, &folders);
    wire_put_u64(&setup, supervisor->descriptor_limit);
    wire_put_u8(&setup, supervisor->system.programs != NULL);
    return frame_send(supervisor->port, EMULATOR_SETUP, &setup, error);
}

/* The first line of the log names the cause; later ones are its consequences. */
static void explain_failed_boot(const char *log_path, struct error *error)
{
    scoped_writer struct wire_writer log = {0};
    struct error ignored;
    if (files_read(log_path, 1 << 20, &log, &ignored) && log.size > 0) {
        size_t length = strcspn((const char *)log.data, "\r\n");
        scoped_free char *line = text_printable(log.data, MIN(length, 300), false);
        error_set(error, "the emulated host did not boot (%s)", line);
    } else {
        error_prefix(error, "cannot boot");
    }
    error_append(error, "; see %s, and run `cordon doctor --accel emulated`", log_path);
}

static bool await_agent(const struct supervisor *supervisor, struct error *error)
{
    scoped_writer struct wire_writer buffer = {0};
    struct wire_reader hello;
    if (protocol_receive(supervisor->port, EMULATOR_HELLO, EMULATOR_BOOT_MILLISECONDS, &buffer,
                         &hello, error) &&
        send_setup(supervisor, error) &&
        protocol_receive_reply(supervisor->port, EMULATOR_BOOT_MILLISECONDS, error))
        return true;
    explain_failed_boot(supervisor->log_path, error);
    return false;
}

static bool boot(struct supervisor *supervisor, struct error *error)
{
    if (!read_settings(supervisor, error) ||
        !system_find(&supervisor->system, supervisor->locations.resources, error) ||
        !open_log(supervisor->log_path, error))
        return false;
    /* For the file servers' sake: see agent/trimmer.h. */
    supervisor->descriptor_limit = process_raise_descriptor_limit();
    supervisor->port =
        hardware_start(&supervisor->hardware, &supervisor->system, supervisor->mebibytes, error);
    if (supervisor->port < 0 || !await_agent(supervisor, error))
        return false;
    supervisor->listener = unix_socket_listen(supervisor->socket_path, error);
    return supervisor->listener >= 0;
}

static bool serve(struct supervisor *supervisor, struct error *error)
{
    struct relay_options options = {
        .hardware = &supervisor->hardware,
        .port = take_fd(&supervisor->port),
        .listener = supervisor->listener,
        .socket_path = supervisor->socket_path,
        .idle_milliseconds = (int64_t)supervisor->idle_seconds * 1000,
    };
    return supervisor_relay(&options, error);
}

/* By descriptor, since the path may by now lead to the folder of a newer host. */
static void remove_own_file(const char *path)
{
    unlinkat(FOLDER_FD, strrchr(path, '/') + 1, 0);
}

static bool supervise(struct supervisor *supervisor)
{
    struct error error;
    if (!boot(supervisor, &error)) {
        hardware_stop(&supervisor->hardware);
        protocol_send_reply(REPORT_FD, &error);
        return false;
    }
    protocol_send_reply(REPORT_FD, NULL);
    bool orderly = serve(supervisor, &error);
    remove_own_file(supervisor->socket_path);
    close_fd(&supervisor->listener);
    hardware_stop(&supervisor->hardware);
    if (orderly)
        remove_own_file(supervisor->log_path);
    else
        fprintf(stderr, "the emulated host broke down: %s\n", error.message);
    return orderly;
}

int main(int count, char **arguments)
{
    if (count != 3) {
        fputs("cordon-emulator is started by Cordon; use `cordon emulate`\n", stderr);
        return 2;
    }
    pid_t child = fork();
    if (child != 0)
        return child < 0;
    signal(SIGPIPE, SIG_IGN);
    umask(077);
    scoped_free char *socket_path = text_format("%s/" EMULATOR_SOCKET, arguments[2]);
    scoped_free char *log_path = text_format("%s/" EMULATOR_LOG, arguments[2]);
    struct supervisor supervisor = {
        .locations = {.resources = arguments[1], .home = arguments[2]},
        .socket_path = socket_path,
        .log_path = log_path,
    };
    return supervise(&supervisor) ? 0 : 1;
}
