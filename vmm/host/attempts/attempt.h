/* What `try` does in one fork: the command, the check, and counting what they changed. */
#pragma once

#include <pthread.h>

#include "vmm/host/interface/attempts.h"
#include "vmm/host/interface/review.h"

/* What all the attempts of one `try` share. */
struct contest {
    struct runtime *runtime;
    const struct try_request *request;
    uint32_t count;
    /* The branch as every fork began with it. NULL if there is none, or it could not be read. */
    struct review *start;
    pthread_mutex_t counting; /* `start` is for one thread at a time */
};

bool contest_is_interrupted(const struct contest *contest);

enum attempt_status {
    ATTEMPT_NOT_STARTED,
    ATTEMPT_PASSED,
    ATTEMPT_FAILED,
    ATTEMPT_TIMED_OUT,
    ATTEMPT_CHECK_FAILED,
    ATTEMPT_CHECK_TIMED_OUT,
    ATTEMPT_INTERRUPTED,
    ATTEMPT_ERROR, /* Cordon could not see it to its end */
};

/* The caller sets the first four members, and zeroes the rest. */
struct attempt {
    struct contest *contest;
    uint32_t number;         /* from 1 */
    char *name, *identifier; /* of its fork; NULL if that did not start */

    enum attempt_status status;
    json_t *command, *check; /* how each ended, or NULL if it did not */
    int64_t milliseconds;    /* of both, by the host's clock */
    bool counted;
    struct review_tally changes;
    char *error;
};

void attempt_clear(struct attempt *attempt);

/* May run beside the others of its contest. Whatever goes wrong becomes its status. */
void attempt_run(struct attempt *attempt);

/* Its part of the report. */
json_t *attempt_describe(const struct attempt *attempt);

/* Whether it passed, and is better than `other`, which passed or is NULL. */
bool attempt_beats(const struct attempt *attempt, const struct attempt *other);
