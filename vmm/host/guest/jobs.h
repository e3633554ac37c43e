/*
 * Jobs: commands that outlive whoever started them (vmm/shared/protocol/protocol.h).
 *
 * Each function takes a stream to guest-init's port, and leaves closing it to the caller. Every
 * answer is hostile. A job that the guest is not running has the code ESRCH.
 */
#pragma once

#include <sys/ioctl.h>

#include "vmm/base/wire.h"
#include "vmm/host/guest/guest.h"

struct guest_job {
    struct guest_command command; /* its `detach` is ignored */
    struct text_list defaults;    /* K=V under the command's own, and left out of listings */
    const char *tag;              /* a name to find it by, or NULL */
    const char *substitute;       /* the program to run if the first argument names no file */
    bool open_input;              /* otherwise its stdin is empty, unless it is a terminal */
    struct winsize size;
};

/* Names a job by its process or, if that is 0, by its tag. */
struct guest_job_name {
    uint32_t process;
    const char *tag;
};

/*
 * After either, the stream follows the job; closing it leaves the job running. One that cannot be
 * started has the code EINVAL, or EUSERS if its user is unknown.
 */
bool guest_job_start(int stream, const struct guest_job *job, uint32_t *process,
                     struct error *error);
bool guest_job_follow(int stream, const struct guest_job_name *name, uint32_t *process,
                      struct error *error);

enum guest_job_event_kind {
    GUEST_JOB_OUTPUT,
    GUEST_JOB_ERRORS,
    GUEST_JOB_TERMINAL,
    GUEST_JOB_ENDED
};

struct guest_job_event {
    enum guest_job_event_kind kind;
    struct wire_reader bytes;   /* borrowed from the buffer; at most 64 KiB */
    struct guest_result result; /* once it has ended */
};

/* Waits for the next event of a job that is followed. Poll first, as a job may long be silent. */
bool guest_job_next(int stream, struct wire_writer *buffer, struct guest_job_event *event,
                    struct error *error);

/* Its texts may hold any byte but NUL. There is at least one argument. */
struct guest_job_description {
    uint32_t process;
    const char *tag;       /* may be empty */
    const char *directory; /* likewise */
    struct text_list arguments;
    struct text_list environment;
};

typedef void guest_job_visitor(void *context, const struct guest_job_description *job);
bool guest_job_list(int stream, guest_job_visitor *visit, void *context, struct error *error);

/*
 * Waits while the job has much input that it has not read, unless the socket `caller` is hung up.
 * The stream can be used again.
 */
bool guest_job_feed(int stream, const struct guest_job_name *name, const void *bytes, size_t size,
                    int caller, struct error *error);
bool guest_job_end_input(int stream, const struct guest_job_name *name, struct error *error);
/* For its process group. */
bool guest_job_signal(int stream, const struct guest_job_name *name, int signal,
                      struct error *error);
bool guest_job_resize(int stream, const struct guest_job_name *name, const struct winsize *size,
                      struct error *error);
