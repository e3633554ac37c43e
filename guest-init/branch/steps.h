/* Checking and carrying out the steps of a delivery (vmm/shared/protocol/delivery_steps.h), once
 * all are staged. */
#pragma once

#include <sys/types.h>
#include <time.h>

#include "vmm/base/error.h"
#include "vmm/shared/protocol/delivery_steps.h"

struct step {
    enum delivery_kind kind;
    char *path;
    mode_t permissions;
    uint64_t expected;
    uint64_t stamp; /* once it is carried out */
};

struct steps {
    struct step *items;
    size_t count;
    int upper, merged; /* borrowed */
    uid_t user;
    gid_t group;
    struct timespec latest; /* the newest time in any stamp */
};

void steps_clear(struct steps *steps);

/* The name in the staging directory of what a step puts in place. Allocated. */
char *steps_staged_name(size_t index);

/* Foresees every failure that it can, and writes nothing. The codes are delivery_finish's. */
bool steps_check(const struct steps *steps, struct error *error);

/* `staged` is the staging directory in the upper layer, and `shown` the same through the overlay.
 */
bool steps_carry_out(struct steps *steps, int staged, int shown, struct error *error);
