/*
 * While the host's disk is full, a monitor holds its guest's writes. Whatever depends on one of
 * them then takes as long as a person takes to make room, so a request gives up and says why.
 */
#pragma once

#include <stdint.h>

#include "vmm/base/error.h"

enum {
    /* Much longer than a monitor takes to find that there is room again. */
    STALL_CHECK_MILLISECONDS = 2000
};

/* Fails, with the code ENOSPC or EDQUOT, if the monitor of that sandbox is holding a write. */
bool stall_check(const char *directory, struct error *error);

/* Of a failed request whose answer cannot bring a code of the guest's own. */
bool stall_is_cause(const struct error *error);

/*
 * Says whose guest `stream` leads to. Requests know only their streams, and a thread makes one at a
 * time, so this holds for the calling thread until its next call.
 */
void stall_mind(int stream, const char *directory);

/*
 * Waits for `events`, as for poll, until `deadline` by clock_milliseconds. Fails with the code
 * ETIMEDOUT, or sooner as stall_check does.
 */
bool stall_wait(int stream, short events, int64_t deadline, struct error *error);
