/*
 * A job's life. Unlike a command it belongs to no connection, so all that there is to know of it
 * is here, and goes through a pause or a fork with the machine.
 *
 * Its slowest follower holds its output back. While it has none it runs free, and the end of its
 * output is kept for the next.
 */
#pragma once

#include "guest-init/commands/spawn.h"
#include "guest-init/server.h"

struct job_request {
    struct spawn_request spawn;
    uint64_t timeout_milliseconds;
    bool open_input;
    const char *tag;
    struct wire_reader description; /* only kept, for jobs_describe */
};

/* `connection` becomes its first follower. */
bool job_start(struct connection *connection, const struct job_request *request,
               struct error *error);

/*
 * By its process or, if that is 0, by its tag. One that has ended is found only `to_follow`, and
 * only if its result is still unreported.
 */
struct job *job_find(const struct server *server, pid_t process, const char *tag, bool to_follow,
                     struct error *error);

void job_follow(struct job *job, struct connection *connection);

/* Answers `connection` with INIT_DONE once there is room for more. */
bool job_feed(struct job *job, struct connection *connection, struct wire_reader bytes,
              struct error *error);
bool job_end_input(struct job *job, struct error *error);
void job_signal(struct job *job, int signal);
bool job_resize(const struct job *job, const struct winsize *size, struct error *error);

/* Queues an INIT_JOB_DESCRIPTION for each that runs. */
void jobs_describe(const struct server *server, struct link *link);

/* As their namesakes for commands (command.h). */
void jobs_note_exit(struct server *server, pid_t child, int wait_status);
int64_t jobs_advance(struct server *server);

/* Queues an INIT_REFUSED, after which the connection is only waited on to close. */
void job_refuse(struct connection *connection, const struct error *error);
