#include "vmm/host/sandbox/instance.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "vmm/base/clock.h"
#include "vmm/base/files.h"
#include "vmm/base/frame.h"
#include "vmm/base/io.h"
#include "vmm/host/guest/stall.h"
#include "vmm/host/sandbox/proxy.h"
#include "vmm/host/store/live.h"
#include "vmm/shared/protocol/protocol.h"

enum {
    EXIT_MILLISECONDS = 3000,
    KILLED_MILLISECONDS = 60000,
    FLUSH_MILLISECONDS = 10000,
    EMULATED_FLUSH_MILLISECONDS = 30000,
};

int instance_flush_milliseconds(const struct sandbox *sandbox)
{
    return sandbox->accelerator == ACCELERATOR_KVM ? FLUSH_MILLISECONDS
                                                   : EMULATED_FLUSH_MILLISECONDS;
}

bool instance_detach(struct sandbox *sandbox, struct error *error)
{
    /* The monitor reads this before the end of the stream, so its answer is not waited for. */
    scoped_fd int lifeline = take_fd(&sandbox->lifeline);
    return frame_send(lifeline, CONTROL_DETACH, NULL, error);
}

static int connect_to(struct sandbox *sandbox, const char *socket_name, struct error *error)
{
    scoped_free char *path = entry_file(&sandbox->entry, socket_name);
    return runtime_connect(sandbox->runtime, sandbox->accelerator, path, error);
}

int instance_connect_control(struct sandbox *sandbox, struct error *error)
{
    return connect_to(sandbox, FILE_CONTROL_SOCKET, error);
}

int instance_connect_guest(struct sandbox *sandbox, struct error *error)
{
    return instance_connect_port(sandbox, INIT_PORT_REQUESTS, error);
}

int instance_connect_port(struct sandbox *sandbox, uint32_t port, struct error *error)
{
    scoped_fd int stream = connect_to(sandbox, FILE_VSOCK_SOCKET, error);
    stall_mind(stream, sandbox->entry.path);
    return stream >= 0 && io_write(stream, &port, sizeof port, error) ? take_fd(&stream) : -1;
}

bool instance_await_exit(const struct entry *entry, int milliseconds)
{
    int64_t deadline = clock_milliseconds() + milliseconds;
    for (useconds_t delay = 250; instance_is_alive(entry); delay = MIN(delay + delay / 4, 10000)) {
        if (clock_milliseconds() >= deadline)
            return false;
        usleep(delay);
    }
    return true;
}

static void kill_monitor(struct sandbox *sandbox)
{
    pid_t monitor = instance_warden(sandbox);
    if (monitor > 1)
        runtime_kill_monitor(sandbox->runtime, sandbox->accelerator, monitor);
}

static void send_quit(const struct sandbox *sandbox, int control)
{
    scoped_writer struct wire_writer payload = {0};
    struct error ignored;
    wire_put_u8(&payload, sandbox->settled);
    if (control >= 0)
        frame_send(control, CONTROL_QUIT, &payload, &ignored);
}

void instance_dismiss(struct sandbox *sandbox)
{
    send_quit(sandbox, sandbox->lifeline);
    close_fd(&sandbox->lifeline);
}

void instance_stop(struct sandbox *sandbox)
{
    proxy_stop(sandbox);
    close_fd(&sandbox->guest_stream);
    instance_dismiss(sandbox);
    if (!instance_is_alive(&sandbox->entry))
        return;
    struct error ignored;
    scoped_fd int control = instance_connect_control(sandbox, &ignored);
    send_quit(sandbox, control);
    if (instance_await_exit(&sandbox->entry, EXIT_MILLISECONDS))
        return;
    kill_monitor(sandbox);
    instance_await_exit(&sandbox->entry, KILLED_MILLISECONDS);
}

void instance_await_expiry(const struct sandbox *sandbox)
{
    if (sandbox_has_expired(sandbox))
        instance_await_exit(&sandbox->entry, CONTROL_STOP_SECONDS * 1000);
}

bool instance_paused_itself(const struct sandbox *sandbox)
{
    return live_has(&sandbox->entry, FILE_STOP_REASON);
}

/* A resume that came to nothing goes back to the pause, and has noted how that was. */
bool instance_has_crashed(const struct sandbox *sandbox)
{
    scoped_writer struct wire_writer note = {0};
    return live_read(&sandbox->entry, FILE_RESUMING, 64, &note)
               ? text_equal((char *)note.data, FILE_UNSETTLED)
               : live_has(&sandbox->entry, FILE_UNSETTLED);
}

char *instance_stop_reason(const struct sandbox *sandbox)
{
    scoped_free char *verdict = entry_file(&sandbox->entry, FILE_VERDICT);
    scoped_writer struct wire_writer reason = {0};
    struct error absent;
    if (files_read(verdict, 1024, &reason, &absent) ||
        live_read(&sandbox->entry, FILE_STOP_REASON, 1024, &reason))
        return text_printable(reason.data, reason.size, false);
    return text_copy("its monitor was killed, or the host restarted");
}

void instance_explain(const struct sandbox *sandbox, struct error *error)
{
    bool broke = error->code == EPIPE || error->code == ECONNRESET || error->code == ECONNREFUSED;
    if (instance_await_exit(&sandbox->entry, broke ? EXIT_MILLISECONDS : 0)) {
        scoped_free char *reason = instance_stop_reason(sandbox);
        error_set(error, "the sandbox %s stopped: %s", sandbox->name, reason);
        error->code = EBADMSG;
        if (sandbox->entry.staged || sandbox->transient)
            error_append(error, "; try again");
        else
            error_append(error, "; `cordon resume %s%s` starts it again", sandbox->name,
                         sandbox_has_expired(sandbox) ? " --ttl 1h" : "");
    } else if (error->code != ETIMEDOUT) {
        return;
    }
    scoped_free char *tail = sandbox_log_tail(sandbox);
    if (tail[0])
        error_append(error, "; its log ends:%s", tail);
}

int sandbox_connect(struct sandbox *sandbox, struct error *error)
{
    if (sandbox->guest_stream >= 0) {
        stall_mind(sandbox->guest_stream, sandbox->entry.path);
        return take_fd(&sandbox->guest_stream);
    }
    if (!sandbox_require_machine(sandbox, error))
        return -1;
    enum sandbox_state state = sandbox_state(sandbox);
    int stream = state == SANDBOX_RUNNING ? instance_connect_guest(sandbox, error) : -1;
    if (state == SANDBOX_PAUSED && !sandbox_has_expired(sandbox)) {
        error_set(error, "%s is paused; run `cordon resume %s` first", sandbox->name,
                  sandbox->name);
        error->code = EAGAIN;
    } else if (stream < 0) {
        error->code = ECONNREFUSED;
        instance_explain(sandbox, error);
    }
    return stream;
}
