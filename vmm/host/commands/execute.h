/* Jobs in a sandbox, and the way to its guest for other requests that may last. */
#pragma once

#include "vmm/host/guest/jobs.h"
#include "vmm/host/sandbox/sandbox.h"

/*
 * As sandbox_connect, but the sandbox need not be locked and is left unlocked. The error's code is
 * EAGAIN if it is paused, and ECONNREFUSED if it is stopped or removed.
 */
int sandbox_reach(struct sandbox *sandbox, struct error *error);

/* Likewise, for a request that looks at files: the sandbox first follows the host. */
int sandbox_reach_files(struct sandbox *sandbox, struct error *error);

/* A job that is being followed. */
struct sandbox_job {
    int stream; /* to poll */
    uint32_t process;
    char *audit_name; /* only for the follower that started it */
    struct wire_writer buffer;
};

#define SANDBOX_JOB_CLOSED ((struct sandbox_job){.stream = -1})
/* The job runs on. */
void sandbox_job_close(struct sandbox_job *followed);
#define scoped_sandbox_job __attribute__((cleanup(sandbox_job_close)))

/* With the sandbox's defaults. Both lock and unlock as sandbox_reach does. */
bool sandbox_job_start(struct sandbox *sandbox, const struct guest_job *job,
                       struct sandbox_job *followed, struct error *error);
bool sandbox_job_follow(struct sandbox *sandbox, const struct guest_job_name *name,
                        struct sandbox_job *followed, struct error *error);

/* As guest_job_next. The event is valid until the next call. */
bool sandbox_job_next(const struct sandbox *sandbox, struct sandbox_job *followed,
                      struct guest_job_event *event, struct error *error);

/* Runs a command, unlocked, with the sandbox's defaults, and follows it through any pause. */
bool sandbox_execute(struct sandbox *sandbox, const struct guest_command *command,
                     const struct guest_streams *streams, struct guest_result *result,
                     struct error *error);
