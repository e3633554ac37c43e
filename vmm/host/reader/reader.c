#include "vmm/host/reader/reader.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "vmm/base/clock.h"
#include "vmm/base/io.h"
#include "vmm/host/reader/programs.h"
#include "vmm/shared/review/bounds.h"
#include "vmm/shared/review/conduit.h"

#define REMEDY "nothing is lost, so try again, name fewer paths, or fetch files with `cordon cp`"

enum {
    FAILURE_LIMIT = 4096,
    PARTING_MILLISECONDS = 200,
};

struct reader {
    struct packs_companion companion;
    uint32_t required;
    struct reader_process *process; /* NULL: none is running */
    struct conduit conduit;
    bool failed;
    struct error error;
};

/*
 * Returns as programs_end_reader. The stream hangs up once the warden has reaped its child and said
 * why that ended, so a short wait for that leaves no orphan.
 */
static char *stop(struct reader *reader)
{
    if (!reader->process)
        return NULL;
    shutdown(reader->conduit.fd, SHUT_WR);
    io_wait(reader->conduit.fd, 0, PARTING_MILLISECONDS);
    close_fd(&reader->conduit.fd);
    conduit_clear(&reader->conduit);
    return programs_end_reader(take_pointer(&reader->process));
}

static void release(struct packs_companion *companion)
{
    free(stop((struct reader *)companion));
    free(companion);
}

static struct reader *reader_of(struct packs *packs)
{
    struct packs_companion **companion = packs_companion(packs);
    if (!*companion) {
        *companion = allocate(1, sizeof(struct reader));
        (*companion)->release = release;
    }
    return (struct reader *)*companion;
}

void reader_require(struct packs *packs, uint32_t layers)
{
    reader_of(packs)->required |= layers;
}

uint32_t reader_required(struct packs *packs)
{
    return reader_of(packs)->required;
}

static bool start(struct reader *reader, struct packs *packs, int account)
{
    int ends[2];
    scoped_free char *link = text_format("/proc/self/fd/%d", packs_directory(packs));
    scoped_free char *directory = realpath(link, NULL);
    if (directory && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0) {
        scoped_fd int ours = ends[0];
        scoped_fd int theirs = ends[1];
        io_set_nonblocking(ours, true);
        reader->process =
            programs_start_reader(directory, reader->required, theirs, account, &reader->error);
        reader->conduit.fd = reader->process ? take_fd(&ours) : -1;
    } else {
        error_set_errno(&reader->error, "cannot start the jailed reader");
    }
    reader->failed = !reader->process;
    return !reader->failed;
}

/* After a failure of the conduit, which is in `reader->error`. */
static bool give_up(struct reader *reader)
{
    int code = reader->error.code;
    scoped_free char *verdict = stop(reader);
    if (code == ETIMEDOUT)
        error_set(&reader->error, "the jailed reader took more than %d seconds",
                  BOUNDS_ANSWER_SECONDS);
    else if (code)
        error_set(&reader->error, "%s", verdict ?: "the jailed reader was killed");
    else
        error_set(&reader->error, "the jailed reader gave an answer that cannot be right");
    error_append(&reader->error, "; " REMEDY);
    reader->error.code = code == ETIMEDOUT ? code : 0;
    reader->failed = true;
    return false;
}

static bool receive(struct reader *reader, size_t limit, int64_t deadline, struct frame *frame)
{
    if (reader->failed)
        return false;
    if (!conduit_receive(&reader->conduit, MAX(limit, FAILURE_LIMIT), deadline, frame,
                         &reader->error))
        return give_up(reader);
    if (frame->type != READER_FAILURE)
        return true;
    bool stream_broke = wire_get_u8(&frame->payload);
    const char *text = wire_get_text(&frame->payload);
    scoped_free char *printable = text_printable(text, strnlen(text, FAILURE_LIMIT), false);
    error_set(&reader->error, "%s", printable);
    reader->error.code = stream_broke ? EPIPE : 0;
    reader->failed = true;
    return false;
}

static int64_t pose(struct reader *reader, enum reader_question question,
                    const struct wire_writer *payload)
{
    int64_t deadline = clock_milliseconds() + BOUNDS_ANSWER_SECONDS * INT64_C(1000);
    if (!conduit_send(&reader->conduit, question, payload, deadline, &reader->error))
        give_up(reader);
    return deadline;
}

struct wire_reader reader_ask(struct packs *packs, enum reader_question question,
                              const struct wire_writer *payload, size_t limit)
{
    struct reader *reader = reader_of(packs);
    struct frame frame;
    limit = MIN(limit, READER_MESSAGE_LIMIT);
    bool answered =
        !reader->failed && (reader->process || start(reader, packs, -1)) &&
        receive(reader, limit, pose(reader, question, payload), &frame) &&
        reader_accept(packs, frame.type == READER_ANSWER && frame.payload.size <= limit);
    return answered ? frame.payload : (struct wire_reader){.failed = true};
}

bool reader_ask_whether(struct packs *packs, enum reader_question question,
                        const struct wire_writer *payload)
{
    struct wire_reader answer = reader_ask(packs, question, payload, 1);
    bool whether = wire_get_u8(&answer);
    return reader_accept(packs, wire_finished(&answer)) && whether;
}

bool reader_accept(struct packs *packs, bool is_valid)
{
    struct reader *reader = reader_of(packs);
    if (reader->failed || is_valid)
        return !reader->failed;
    reader->error.code = 0;
    return give_up(reader);
}

bool reader_check(struct packs *packs, struct error *error)
{
    const struct reader *reader = reader_of(packs);
    if (reader->failed)
        *error = reader->error;
    return !reader->failed;
}

void reader_dismiss(struct packs *packs)
{
    struct reader *reader = reader_of(packs);
    free(stop(reader));
    reader->failed = false;
}

void reader_begin_changes(struct packs *packs, int account)
{
    struct reader *reader = reader_of(packs);
    reader_dismiss(packs);
    if (start(reader, packs, account))
        pose(reader, ASK_CHANGES, &(struct wire_writer){0});
}

bool reader_receive(struct packs *packs, int64_t deadline, struct frame *frame, struct error *error)
{
    return receive(reader_of(packs), FRAME_PAYLOAD_LIMIT, deadline, frame) ||
           reader_check(packs, error);
}
