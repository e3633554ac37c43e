/* How a command or a job ended, as the host is told. */
#pragma once

#include "guest-init/server.h"

struct ending {
    pid_t process;
    uint64_t cgroup; /* not yet released */
    int wait_status;
    bool timed_out;
    int64_t started_at;
    uint64_t names_refused_before;
    const char *complaint; /* why it could not be executed; may be NULL */
};

/* Writes the payload of an INIT_RESULT. */
void ending_encode(const struct ending *ending, const struct server *server,
                   struct wire_writer *payload);
