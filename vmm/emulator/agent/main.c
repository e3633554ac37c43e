/* PID 1 of the emulated host. It serves streams until the supervisor ends the machine. */
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "vmm/base/clock.h"
#include "vmm/base/process.h"
#include "vmm/emulator/agent/boot.h"
#include "vmm/emulator/agent/requests.h"
#include "vmm/emulator/agent/shutdown.h"
#include "vmm/emulator/multiplexer.h"
#include "vmm/emulator/protocol.h"

enum {
    STATUS_MILLISECONDS = 2000,
    SHUTDOWN_POLL_MILLISECONDS = 250,
    CLOCK_TOLERANCE_NANOSECONDS = 5 * 1000 * 1000,
    NICENESS = -15,
};

struct agent {
    struct loop loop;
    struct loop_watch children;
    struct multiplexer *multiplexer;
    struct requests requests;
    size_t reported_count;
    int64_t next_report;
    bool shutting_down;
    int64_t next_poll; /* for monitors, during that */
};

static void report_status(struct agent *agent)
{
    if (agent->reported_count == agent->requests.process_count &&
        clock_milliseconds() < agent->next_report)
        return;
    agent->reported_count = agent->requests.process_count;
    agent->next_report = clock_milliseconds() + STATUS_MILLISECONDS;
    scoped_writer struct wire_writer status = {0};
    wire_put_u32(&status, (uint32_t)agent->reported_count);
    wire_put_u64(&status, clock_nanoseconds(CLOCK_MONOTONIC));
    multiplexer_send(agent->multiplexer, EMULATOR_STATUS, &status);
}

/* The clock is stepped only by a difference that the message's own delay cannot explain. */
static bool follow_clock(struct frame *frame)
{
    int64_t delay = clock_nanoseconds(CLOCK_MONOTONIC) - (int64_t)wire_get_u64(&frame->payload);
    int64_t outside = (int64_t)wire_get_u64(&frame->payload) + delay / 2;
    if (frame->type != EMULATOR_CLOCK || !wire_finished(&frame->payload))
        return false;
    if (llabs(outside - clock_nanoseconds(CLOCK_REALTIME)) > delay + CLOCK_TOLERANCE_NANOSECONDS) {
        struct timespec now = {.tv_sec = outside / 1000000000, .tv_nsec = outside % 1000000000};
        clock_settime(CLOCK_REALTIME, &now);
    }
    return true;
}

static bool take_message(void *context, struct frame *frame)
{
    struct agent *agent = context;
    if (frame->type == EMULATOR_SHUT_DOWN)
        agent->shutting_down = agent->requests.retired = true;
    else if (frame->type != EMULATOR_NUDGE)
        return follow_clock(frame);
    return wire_finished(&frame->payload);
}

/* The signal is repeated, for a monitor that was only just starting. */
static void advance_shutdown(struct agent *agent)
{
    if (!agent->shutting_down || clock_milliseconds() < agent->next_poll)
        return;
    agent->shutting_down = shutdown_signal_monitors() > 0;
    agent->next_poll = clock_milliseconds() + SHUTDOWN_POLL_MILLISECONDS;
    if (!agent->shutting_down)
        multiplexer_send(agent->multiplexer, EMULATOR_SHUT_DOWN, &(struct wire_writer){0});
}

/* The supervisor hears of a new process before its client does, so it never wrongly sees idleness.
 */
static int serve_request(void *context, struct frame *request, struct wire_writer *reply)
{
    struct agent *agent = context;
    int stream = requests_serve(&agent->requests, request, reply);
    report_status(agent);
    return stream;
}

static void children_ready(void *context, uint32_t events __attribute__((unused)))
{
    struct agent *agent = context;
    struct signalfd_siginfo received;
    if (read(agent->children.fd, &received, sizeof received) > 0)
        requests_reap(&agent->requests);
}

static bool watch_children(struct agent *agent, struct error *error)
{
    const sigset_t signals = process_block_signals((const int[]){SIGCHLD, 0});
    agent->children = (struct loop_watch){
        .fd = signalfd(-1, &signals, SFD_CLOEXEC), .ready = children_ready, .context = agent};
    if (agent->children.fd < 0)
        return failure_errno(error, "cannot watch for children");
    loop_watch(&agent->loop, &agent->children, EPOLLIN);
    return true;
}

/* Every stream passes through this process, which shares one CPU with all the busy guests. */
static void raise_priority(void)
{
    sched_setscheduler(0, SCHED_OTHER | SCHED_RESET_ON_FORK, &(struct sched_param){0});
    setpriority(PRIO_PROCESS, 0, NICENESS);
}

static void serve(struct agent *agent, struct error *error)
{
    int port = boot_host(error);
    if (port < 0 || !loop_open(&agent->loop, error) || !watch_children(agent, error))
        return;
    raise_priority();
    struct multiplexer_owner owner = {
        .context = agent, .message = take_message, .serve = serve_request};
    agent->multiplexer = multiplexer_create(&agent->loop, port, owner);
    for (;;) {
        report_status(agent);
        advance_shutdown(agent);
        retainer_expire(&agent->requests.retainer);
        if (!multiplexer_flush(agent->multiplexer, error))
            return;
        loop_run_once(&agent->loop,
                      agent->shutting_down ? SHUTDOWN_POLL_MILLISECONDS : STATUS_MILLISECONDS);
    }
}

int main(void)
{
    if (getpid() != 1) {
        fputs("cordon-emulator-agent runs only as the emulated host's init\n", stderr);
        return 1;
    }
    struct agent agent = {0};
    struct error error;
    signal(SIGPIPE, SIG_IGN);
    serve(&agent, &error);
    fprintf(stderr, "agent: %s\n", error.message);
    return reboot(RB_POWER_OFF);
}
