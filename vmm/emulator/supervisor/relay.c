#include "vmm/emulator/supervisor/relay.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "vmm/base/clock.h"
#include "vmm/emulator/multiplexer.h"
#include "vmm/emulator/protocol.h"

enum {
    CHECK_MILLISECONDS = 500,
    SILENCE_MILLISECONDS = 3000,
};

struct relay {
    const struct relay_options *options;
    struct loop loop;
    struct loop_watch listener, signals;
    struct multiplexer *multiplexer;
    struct stat socket_file;
    uint32_t process_count;
    int64_t last_busy;
    int64_t next_nudge;
    int64_t last_moment; /* once the host is shutting down; else 0 */
    bool shut_down;
};

static bool receive_status(void *context, struct frame *frame)
{
    struct relay *relay = context;
    if (frame->type == EMULATOR_SHUT_DOWN) {
        relay->shut_down = true;
        return wire_finished(&frame->payload);
    }
    relay->next_nudge = clock_milliseconds() + SILENCE_MILLISECONDS;
    relay->process_count = wire_get_u32(&frame->payload);
    scoped_writer struct wire_writer clock = {0};
    wire_put_u64(&clock, wire_get_u64(&frame->payload));
    wire_put_u64(&clock, clock_nanoseconds(CLOCK_REALTIME));
    multiplexer_send(relay->multiplexer, EMULATOR_CLOCK, &clock);
    /* Clients wait for this, so that none meets a clock that has yet to be set. */
    loop_watch(&relay->loop, &relay->listener, relay->last_moment ? 0 : EPOLLIN);
    return frame->type == EMULATOR_STATUS && wire_finished(&frame->payload);
}

static void listener_ready(void *context, uint32_t events __attribute__((unused)))
{
    struct relay *relay = context;
    int client = accept4(relay->listener.fd, NULL, NULL, SOCK_CLOEXEC);
    if (client >= 0)
        multiplexer_open(relay->multiplexer, client);
    else /* out of descriptors: the next status tries again */
        loop_watch(&relay->loop, &relay->listener, 0);
}

static void begin_shutdown(struct relay *relay)
{
    if (relay->last_moment)
        return;
    relay->last_moment = clock_milliseconds() + EMULATOR_SHUT_DOWN_MILLISECONDS;
    loop_watch(&relay->loop, &relay->listener, 0);
    loop_watch(&relay->loop, &relay->signals, 0);
    multiplexer_send(relay->multiplexer, EMULATOR_SHUT_DOWN, &(struct wire_writer){0});
}

static void signals_ready(void *context, uint32_t events __attribute__((unused)))
{
    begin_shutdown(context);
}

static bool watch_signals(struct relay *relay, struct error *error)
{
    const sigset_t signals = hardware_block_signals();
    relay->signals.fd = signalfd(-1, &signals, SFD_CLOEXEC);
    if (relay->signals.fd < 0)
        return failure_errno(error, "cannot watch for signals");
    loop_watch(&relay->loop, &relay->signals, EPOLLIN);
    return true;
}

static bool socket_is_in_place(const struct relay *relay)
{
    struct stat file;
    return stat(relay->options->socket_path, &file) == 0 &&
           file.st_dev == relay->socket_file.st_dev && file.st_ino == relay->socket_file.st_ino;
}

static bool is_busy(const struct relay *relay)
{
    return relay->process_count > 0 || multiplexer_stream_count(relay->multiplexer) > 0;
}

/*
 * Under QEMU 7.2 the host's timers can all stop until a device next interrupts it. The agent's
 * regular status stops with them, so silence is answered with an interrupt.
 */
static void nudge_if_silent(struct relay *relay, int64_t now)
{
    if (relay->next_nudge == 0 || now < relay->next_nudge)
        return;
    relay->next_nudge = now + SILENCE_MILLISECONDS;
    multiplexer_send(relay->multiplexer, EMULATOR_NUDGE, &(struct wire_writer){0});
}

static bool serve(struct relay *relay, struct error *error)
{
    int64_t next_check = 0;
    while (!relay->shut_down) {
        if (!multiplexer_flush(relay->multiplexer, error))
            return false;
        bool was_busy = is_busy(relay);
        loop_run_once(&relay->loop, CHECK_MILLISECONDS);
        int64_t now = clock_milliseconds();
        if (was_busy || is_busy(relay))
            relay->last_busy = now;
        if (now < next_check)
            continue;
        next_check = now + CHECK_MILLISECONDS;
        nudge_if_silent(relay, now);
        if (!hardware_check(relay->options->hardware, error))
            return false;
        /* Without the state directory there is nowhere to save a sandbox. */
        if (!socket_is_in_place(relay) || (relay->last_moment && now > relay->last_moment))
            break;
        if (now - relay->last_busy > relay->options->idle_milliseconds)
            begin_shutdown(relay);
    }
    return true;
}

bool supervisor_relay(const struct relay_options *options, struct error *error)
{
    struct relay relay = {
        .options = options,
        .listener = {.fd = options->listener, .ready = listener_ready, .context = &relay},
        .signals = {.fd = -1, .ready = signals_ready, .context = &relay},
        .last_busy = clock_milliseconds(),
    };
    if (!loop_open(&relay.loop, error))
        return false;
    stat(options->socket_path, &relay.socket_file);
    struct multiplexer_owner owner = {.context = &relay, .message = receive_status};
    relay.multiplexer = multiplexer_create(&relay.loop, options->port, owner);
    bool orderly = watch_signals(&relay, error) && serve(&relay, error);
    multiplexer_destroy(relay.multiplexer);
    loop_close_watch(&relay.loop, &relay.signals);
    loop_close(&relay.loop);
    return orderly;
}
