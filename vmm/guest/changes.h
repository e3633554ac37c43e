/*
 * A branch's changes, as frames on a socket. guest-init calls the first three, with descriptors
 * of the overlay's upper directory and of the merged view; the host calls the last.
 */
#pragma once

#include <stdint.h>

#include "vmm/base/error.h"

/* Cheaply: false only if there is surely nothing worth keeping. */
bool changes_exist(int upper);

/*
 * Copies up the contents of every renamed directory. The overlay finds them by their old path
 * on the host, which applying the rename would take away.
 */
bool changes_settle(int upper, int merged, struct error *error);

/* A failure is also reported to the peer. */
bool changes_send(int socket, int upper, int merged, struct error *error);

/* Stores the hostile stream in `spool` up to its end, refusing more than `limit` bytes. */
bool changes_receive(int socket, int spool, uint64_t limit, struct error *error);
