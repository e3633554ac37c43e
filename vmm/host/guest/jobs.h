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

/*
 * After either, the stream follows the job; closing it leaves the job running. One that cannot be
 * started has the code EINVAL, or EUSERS if its user is unknown.
 */
bool guest_job_start(int stream, const struct guest_job *job, uint32_t *process,
                     struct error *error);
bool guest_job_follow(int stream, const struct guest_job_name *name, uint32_t *process,
                      struct error *error);

/* Waits for the next event of a job that is followed. Poll first, as a job may long be silent. */
bool guest_job_next(int stream, struct wire_writer *buffer, struct guest_job_event *event,
                    struct error *error);
