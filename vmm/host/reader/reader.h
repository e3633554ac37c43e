/*
 * Asking the jailed reader (vmm/shared/review/questions.h). Each open set of packs has one of its
 * own, which is started when it is first needed and ends with them. So a guest that takes its
 * reader over never sees another sandbox's files.
 *
 * A failure lasts: every later question fails too. So a caller may take a failed answer for
 * "unreadable" and go on, if reader_check is called before anything is done on the strength of it.
 */
#pragma once

#include "vmm/base/frame.h"
#include "vmm/shared/packs/packs.h"
#include "vmm/shared/review/questions.h"

/* Adds to what is required of the jail in which these packs are read (jail_demands). */
void reader_require(struct packs *packs, uint32_t layers);
uint32_t reader_required(struct packs *packs);

/*
 * The answer is hostile, has at most `limit` bytes, and lasts until the next question. If there is
 * none, it has `failed`.
 */
struct wire_reader reader_ask(struct packs *packs, enum reader_question question,
                              const struct wire_writer *payload, size_t limit);
/* For a question whose answer is one u8. False too if there is none. */
bool reader_ask_whether(struct packs *packs, enum reader_question question,
                        const struct wire_writer *payload);

/* Says whether the last answer has proved valid. Returns whether the reader has still not failed.
 */
bool reader_accept(struct packs *packs, bool is_valid);
/* Fails if the reader has, with the cause and a remedy. */
bool reader_check(struct packs *packs, struct error *error);

/* Starts a new reader, whatever became of the last, and asks it for ASK_CHANGES from `account`. */
void reader_begin_changes(struct packs *packs, int account);
/* Its next message. If `deadline`, by clock_milliseconds, passes first, the code is ETIMEDOUT. */
bool reader_receive(struct packs *packs, int64_t deadline, struct frame *frame,
                    struct error *error);
/* Ends a reader that may be in the middle of something. The next question starts another. */
void reader_dismiss(struct packs *packs);
