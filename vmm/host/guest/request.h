/* What the host's requests have in common. */
#pragma once

#include "vmm/base/frame.h"
#include "vmm/shared/protocol/protocol.h"

enum {
    /* Long enough for a cold boot on a busy emulated host. */
    REQUEST_PATIENCE_MILLISECONDS = 180 * 1000
};

/* A payload that holds the version. */
struct wire_writer request_begin(void);
void request_put_time(struct wire_writer *payload);

/*
 * Waits for the next answer. INIT_FAILED is a failure, and INIT_REFUSED is one that has
 * the guest's code, if that is one about files or processes. A stream that broke has EPIPE.
 * A guest that waits for room on the host's disk is not waited for (stall.h).
 */
bool request_receive(int stream, struct wire_writer *buffer, struct frame *frame,
                     struct error *error);

/* Likewise, for an answer of many frames that must all be in by one deadline. */
int64_t request_deadline(void);
bool request_receive_by(int stream, int64_t deadline, struct wire_writer *buffer,
                        struct frame *frame, struct error *error);

/* Sends a request. */
bool request_send(int stream, enum init_message type, const struct wire_writer *payload,
                  struct error *error);
/* Likewise for frames that have been gathered, which it takes away. */
bool request_flush(int stream, struct wire_writer *frames, struct error *error);
/* Waits for its INIT_DONE. */
bool request_conclude(int stream, struct error *error);
/* Sends a request, and waits for its INIT_DONE. */
bool request_exchange(int stream, enum init_message type, const struct wire_writer *payload,
                      struct error *error);
/* Anything but an empty INIT_DONE is a violation. */
bool request_check_done(const struct frame *frame, struct error *error);

/* These return false, having set `error`: to the text of a failure, or to a protocol violation. */
bool request_refused(struct wire_reader *payload, struct error *error);
bool request_violated(struct error *error);
