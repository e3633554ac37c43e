#include "guest-init/job.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>

#include "guest-init/command.h"
#include "guest-init/ending.h"
#include "guest-init/job_streams.h"
#include "guest-init/system/users.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/clock.h"

enum {
    /* Feeders that give up waiting leave their input behind, so the window alone is no bound. */
    UNREAD_INPUT_LIMIT = 8 << 20
};

enum phase {
    PHASE_STARTING, /* it has yet to execute its program */
    PHASE_RUNNING,
    PHASE_FINISHED, /* its frames end with its result, and its cgroup is released */
};

struct job {
    LIST_ENTRY(job) siblings;
    struct server *server;
    enum phase phase;
    struct ending ending;
    bool reaped;
    bool killed; /* as good as gone, though it may not be reaped yet */
    int64_t deadline;
    char *tag;
    char *user;
    struct wire_writer description;
    struct loop_watch report;
    bool reported;
    struct job_streams streams;
    LIST_HEAD(, connection) connections;
};

static bool refusal(struct error *error, int code, const char *message)
{
    error_set(error, "%s", message);
    error->code = code;
    return false;
}

void job_refuse(struct connection *connection, const struct error *error)
{
    scoped_writer struct wire_writer payload = {0};
    wire_put_u32(&payload, error->code);
    wire_put_text(&payload, error->message);
    link_put(&connection->link, INIT_REFUSED, &payload);
    connection->refused = true;
}

static void join(struct job *job, struct connection *connection, bool feeding)
{
    connection->job = job;
    connection->feeding = feeding;
    LIST_INSERT_HEAD(&job->connections, connection, job_siblings);
}

static void leave(struct connection *connection)
{
    LIST_REMOVE(connection, job_siblings);
    connection->job = NULL;
}

static void introduce(const struct job *job, struct connection *connection)
{
    scoped_writer struct wire_writer payload = {0};
    wire_put_u32(&payload, job->ending.process);
    link_put(&connection->link, INIT_JOB_FOUND, &payload);
}

static bool is_running(const struct job *job)
{
    return job->phase == PHASE_RUNNING && !job->reaped && !job->killed;
}

static void report_ready(void *context, uint32_t events)
{
    (void)events;
    struct job *job = context;
    job->reported = true;
}

static size_t count_unfinished(const struct server *server)
{
    size_t count = 0;
    for (const struct job *job = LIST_FIRST(&server->jobs); job; job = LIST_NEXT(job, siblings))
        count += job->phase != PHASE_FINISHED;
    return count;
}

bool job_start(struct connection *connection, const struct job_request *request,
               struct error *error)
{
    struct server *server = connection->server;
    if (count_unfinished(server) >= INIT_JOB_LIMIT) {
        error_set(error, "the sandbox is already running %d commands; wait for one to end",
                  INIT_JOB_LIMIT);
        error->code = EMFILE;
        return false;
    }
    uint64_t cgroup;
    struct spawned spawned;
    if (!spawn_process(&request->spawn, &server->cgroups, &cgroup, &spawned, error))
        return false;
    struct job *job = allocate(1, sizeof *job);
    *job = (struct job){
        .server = server,
        .ending = {.process = spawned.process,
                   .cgroup = cgroup,
                   .started_at = clock_milliseconds(),
                   .names_refused_before = server->outgoing.names.refused_total},
        .deadline = COMMAND_NEVER,
        .tag = text_copy(request->tag),
        .user = text_copy(request->spawn.user),
        .report = {.fd = spawned.report, .ready = report_ready, .context = job},
    };
    if (request->timeout_milliseconds > 0 && request->timeout_milliseconds < COMMAND_NEVER / 2)
        job->deadline = job->ending.started_at + (int64_t)request->timeout_milliseconds;
    wire_put_u32(&job->description, spawned.process);
    wire_put_raw(&job->description, request->description.data, request->description.size);
    job_streams_open(&job->streams, &server->log, &spawned);
    job->streams.input_ended = !request->open_input && !request->spawn.terminal;
    loop_watch(&server->loop, &job->report, EPOLLIN);
    LIST_INSERT_HEAD(&server->jobs, job, siblings);
    join(job, connection, false);
    return true;
}

static void destroy(struct job *job)
{
    while (!LIST_EMPTY(&job->connections))
        leave(LIST_FIRST(&job->connections));
    LIST_REMOVE(job, siblings);
    job_streams_close(&job->streams);
    wire_writer_clear(&job->description);
    free(job->tag);
    free(job->user);
    free(job);
}

struct job *job_find(const struct server *server, pid_t process, const char *tag, bool to_follow,
                     struct error *error)
{
    for (struct job *job = LIST_FIRST(&server->jobs); job; job = LIST_NEXT(job, siblings)) {
        bool named = process ? job->ending.process == process : *tag && text_equal(job->tag, tag);
        if (named && (to_follow ? job->phase != PHASE_STARTING : is_running(job)))
            return job;
    }
    if (process)
        error_set(error, "the sandbox is running no command as process %d", process);
    else
        error_set(error, "the sandbox is running no command with the tag '%s'", tag);
    error->code = ESRCH;
    return NULL;
}

void job_follow(struct job *job, struct connection *connection)
{
    join(job, connection, false);
    introduce(job, connection);
}

bool job_feed(struct job *job, struct connection *connection, struct wire_reader bytes,
              struct error *error)
{
    struct job_streams *streams = &job->streams;
    if (streams->input_ended || streams->input.fd < 0)
        return refusal(error, EINVAL,
                       "the command's stdin is closed; start it with stdin kept open");
    if (flow_size(&streams->unread) > UNREAD_INPUT_LIMIT)
        return refusal(error, ENOSPC, "the command is not reading its input");
    wire_put_raw(&streams->unread.buffer, bytes.data, bytes.size);
    join(job, connection, true);
    return true;
}

bool job_end_input(struct job *job, struct error *error)
{
    if (job->streams.terminal >= 0)
        return refusal(error, EINVAL, "a terminal's input cannot be closed; send it Ctrl-D");
    job->streams.input_ended = true;
    return true;
}

void job_signal(struct job *job, int signal)
{
    kill(-job->ending.process, signal);
    job->killed = signal == SIGKILL;
}

bool job_resize(const struct job *job, const struct winsize *size, struct error *error)
{
    return ioctl(job->streams.terminal, TIOCSWINSZ, size) == 0 ||
           refusal(error, EINVAL, "the command has no terminal to resize");
}

void jobs_describe(const struct server *server, struct link *link)
{
    for (const struct job *job = LIST_FIRST(&server->jobs); job; job = LIST_NEXT(job, siblings)) {
        if (is_running(job))
            link_put(link, INIT_JOB_DESCRIPTION, &job->description);
    }
}

void jobs_note_exit(struct server *server, pid_t child, int wait_status)
{
    for (struct job *job = LIST_FIRST(&server->jobs); job; job = LIST_NEXT(job, siblings)) {
        if (!job->reaped && job->ending.process == child) {
            job->reaped = true;
            job->ending.wait_status = wait_status;
        }
    }
}

/* Tells the caller whether it started. False if it did not, and is only exiting. */
static bool take_report(struct job *job)
{
    struct spawn_report report;
    bool gave_up = spawn_read_report(job->report.fd, &report);
    loop_close_watch(&job->server->loop, &job->report);
    job->phase = PHASE_RUNNING;
    struct connection *caller = LIST_FIRST(&job->connections);
    if (caller && gave_up) {
        struct error error;
        scoped_user struct user user = {0};
        refusal(&error, user_find(job->user, &user, &error) ? EINVAL : EUSERS, report.complaint);
        job_refuse(caller, &error);
    } else if (caller) {
        introduce(job, caller);
    }
    return !gave_up;
}

static void time_out(struct job *job)
{
    cgroups_kill(&job->server->cgroups, job->ending.cgroup);
    /* Root can leave its cgroup. */
    kill(job->ending.process, SIGKILL);
    job->ending.timed_out = job->killed = true;
    job->deadline = COMMAND_NEVER;
}

static void finish(struct job *job)
{
    job_streams_finish(&job->streams);
    scoped_writer struct wire_writer result = {0};
    ending_encode(&job->ending, job->server, &result);
    frame_put(&job->streams.frames, INIT_RESULT, result.data, result.size);
    cgroups_release(&job->server->cgroups, job->ending.cgroup);
    job->phase = PHASE_FINISHED;
    job->deadline = COMMAND_NEVER;
}

/* Hands the output to every follower. Returns whether there is one, and whether one is behind. */
static bool deliver(struct job *job, bool *congested)
{
    struct wire_writer *frames = &job->streams.frames;
    bool followed = false;
    for (struct connection *next = LIST_FIRST(&job->connections); next;) {
        struct connection *connection = next;
        next = LIST_NEXT(connection, job_siblings);
        if (connection->status == LINK_OPEN && !connection->feeding) {
            wire_put_raw(&connection->link.outbox, frames->data, frames->size);
            connection->status = link_flush(&connection->link, connection->watch.fd);
        }
        if (connection->status != LINK_OPEN) {
            leave(connection);
        } else if (!connection->feeding) {
            followed = true;
            *congested |= connection->link.outbox.size >= LINK_BUSY_SIZE;
        }
    }
    if (followed)
        frames->size = 0;
    else
        job_streams_trim(&job->streams);
    return followed;
}

static void release_feeders(struct job *job)
{
    for (struct connection *next = LIST_FIRST(&job->connections); next;) {
        struct connection *connection = next;
        next = LIST_NEXT(connection, job_siblings);
        if (connection->feeding && flow_has_room(&job->streams.unread)) {
            link_put(&connection->link, INIT_DONE, NULL);
            leave(connection);
        }
    }
}

/* False once there is nothing more to tell anybody of it. */
static bool advance(struct job *job, int64_t now)
{
    if (job->phase == PHASE_STARTING && (job->reported || job->reaped) && !take_report(job)) {
        cgroups_release(&job->server->cgroups, job->ending.cgroup);
        return false;
    }
    if (!job->reaped && now >= job->deadline)
        time_out(job);
    if (job->reaped && job->phase == PHASE_RUNNING)
        finish(job);
    bool congested = false;
    bool followed = deliver(job, &congested);
    job_streams_advance(&job->streams, job->phase == PHASE_RUNNING && !congested);
    release_feeders(job);
    return job->phase != PHASE_FINISHED || !followed;
}

int64_t jobs_advance(struct server *server)
{
    int64_t now = clock_milliseconds();
    int64_t nearest = COMMAND_NEVER;
    size_t results = 0;
    for (struct job *next = LIST_FIRST(&server->jobs); next;) {
        struct job *job = next;
        next = LIST_NEXT(job, siblings);
        if (!advance(job, now) ||
            (job->phase == PHASE_FINISHED && ++results > INIT_JOB_RESULT_LIMIT))
            destroy(job);
        else
            nearest = MIN(nearest, job->deadline);
    }
    return nearest;
}
