#include "vmm/host/attempts/attempt.h"

#include <inttypes.h>
#include <poll.h>

#include "vmm/base/clock.h"
#include "vmm/base/document.h"
#include "vmm/base/drain.h"
#include "vmm/base/io.h"
#include "vmm/base/threads.h"
#include "vmm/host/attempts/transcript.h"
#include "vmm/host/interface/running.h"
#include "vmm/host/review/review.h"

static const char *const status_names[] = {
    [ATTEMPT_NOT_STARTED] = "not started",
    [ATTEMPT_PASSED] = "passed",
    [ATTEMPT_FAILED] = "failed",
    [ATTEMPT_TIMED_OUT] = "timed out",
    [ATTEMPT_CHECK_FAILED] = "check failed",
    [ATTEMPT_CHECK_TIMED_OUT] = "check timed out",
    [ATTEMPT_INTERRUPTED] = "interrupted",
    [ATTEMPT_ERROR] = "error",
};

/* What differs between the command and the check. */
struct stage {
    const char *name;
    enum attempt_status failed, timed_out;
};

static const struct stage command_stage = {"command", ATTEMPT_FAILED, ATTEMPT_TIMED_OUT};
static const struct stage check_stage = {"check", ATTEMPT_CHECK_FAILED, ATTEMPT_CHECK_TIMED_OUT};

bool contest_is_interrupted(const struct contest *contest)
{
    const int *interruption = contest->request->interruption;
    return interruption && io_wait(*interruption, POLLIN, 0);
}

void attempt_clear(struct attempt *attempt)
{
    free_pointer(&attempt->name);
    free_pointer(&attempt->identifier);
    free_pointer(&attempt->error);
    json_decref(take_pointer(&attempt->command));
    json_decref(take_pointer(&attempt->check));
}

static void note_error(struct attempt *attempt, const struct runtime *runtime, struct error *error)
{
    error_advise(error);
    runtime_notify(runtime, "%s", error->message);
    attempt->error = attempt->error ?: text_copy(error->message);
}

static bool execute(const struct attempt *attempt, struct sandbox *fork,
                    struct guest_command command, struct transcript *transcript,
                    struct outcome *outcome, struct error *error)
{
    const struct try_request *request = attempt->contest->request;
    scoped_text_list struct text_list environment = {0};
    text_list_extend(&environment, &request->command.environment);
    text_list_take(&environment, text_format("CORDON_TRY=%" PRIu32, attempt->number));
    text_list_take(&environment, text_format("CORDON_TRY_COUNT=%" PRIu32, attempt->contest->count));
    command.environment = environment;

    scoped_drain struct drain drain = {transcript_add, .context = transcript};
    if (!drain_start(&drain, error))
        return false;
    const struct guest_streams streams = {.input = -1,
                                          .output = drain.sink,
                                          .errors = drain.sink,
                                          .interruption = request->interruption};
    return cordon_execute(fork, &command, &streams, outcome, error);
}

static char *explain_end(const struct stage *stage, const struct guest_result *result)
{
    if (result->complaint[0])
        return text_copy(result->complaint);
    const char *memory = result->out_of_memory ? "; the guest ran out of memory" : "";
    return result->timed_out
               ? text_format("the %s ran out of time and was killed%s", stage->name, memory)
               : text_format("the %s ended with status %d%s", stage->name, result->status, memory);
}

/* Sets `*ending` if it came to an end of its own. */
static enum attempt_status run_stage(struct attempt *attempt, struct sandbox *fork,
                                     const struct stage *stage, struct guest_command command,
                                     struct transcript *transcript, json_t **ending)
{
    if (contest_is_interrupted(attempt->contest))
        return ATTEMPT_INTERRUPTED;
    scoped_outcome struct outcome outcome = {0};
    const struct guest_result *result = &outcome.result;
    struct error error;
    /* The wait for the last command's checkpoint is not the attempt's time. */
    bool ran = sandbox_relock(fork, SANDBOX_USE, &error);
    int64_t started = clock_milliseconds();
    ran = ran && execute(attempt, fork, command, transcript, &outcome, &error);
    int64_t milliseconds = clock_milliseconds() - started;
    attempt->milliseconds += milliseconds;

    if ((!ran || result->signal) && contest_is_interrupted(attempt->contest)) {
        transcript_conclude(transcript, "interrupted");
        return ATTEMPT_INTERRUPTED;
    }
    if (!ran) {
        transcript_conclude(transcript, error.message);
        note_error(attempt, fork->runtime, &error);
        return ATTEMPT_ERROR;
    }
    scoped_free char *explanation = explain_end(stage, result);
    transcript_conclude(transcript, explanation);
    if (result->complaint[0] || result->out_of_memory)
        runtime_notify(fork->runtime, "%s", explanation);
    *ending = json_pack("{si sb sb sI sO}", "status", result->status, "timed_out",
                        result->timed_out, "out_of_memory", result->out_of_memory, "duration_ms",
                        (json_int_t)milliseconds, "denials", outcome.denials);
    return result->timed_out ? stage->timed_out : result->status ? stage->failed : ATTEMPT_PASSED;
}

/* After the check, since `apply` would take what that has left too. */
static void count_changes(struct attempt *attempt, struct runtime *runtime)
{
    struct contest *contest = attempt->contest;
    scoped_review struct review review = {0};
    struct error error;
    bool read = review_read(&review, runtime, attempt->name, &error);
    lock_for_scope(&contest->counting);
    attempt->counted = read && review_compare_with_earlier(&review, contest->start, &error) &&
                       review_measure(&review, &error);
    if (attempt->counted) {
        attempt->changes = review_count(&review);
        return;
    }
    error_prefix(&error, "cannot count its changes");
    note_error(attempt, runtime, &error);
}

void attempt_run(struct attempt *attempt)
{
    const struct try_request *request = attempt->contest->request;
    struct runtime runtime = *attempt->contest->runtime;
    runtime.subject = attempt->name;
    runtime.following_notices = NULL;
    scoped_sandbox struct sandbox fork = SANDBOX_CLOSED;
    scoped_transcript struct transcript transcript = TRANSCRIPT_CLOSED;
    struct error error;
    if (!sandbox_open_exactly(&fork, &runtime, attempt->name, attempt->identifier, SANDBOX_USE,
                              &error)) {
        attempt->status = ATTEMPT_ERROR;
        note_error(attempt, &runtime, &error);
        return;
    }
    transcript_open(&transcript, &fork);
    sandbox_unlock(&fork);

    attempt->status =
        run_stage(attempt, &fork, &command_stage, request->command, &transcript, &attempt->command);
    struct guest_command check = request->command;
    check.arguments = request->check;
    check.wrapping = request->check_wrapping;
    if (attempt->status == ATTEMPT_PASSED && request->check.count > 0)
        attempt->status =
            run_stage(attempt, &fork, &check_stage, check, &transcript, &attempt->check);
    if (attempt->contest->start && attempt->status != ATTEMPT_ERROR &&
        !contest_is_interrupted(attempt->contest))
        count_changes(attempt, &runtime);
}

json_t *attempt_describe(const struct attempt *attempt)
{
    const struct review_tally *tally = &attempt->changes;
    json_t *changes = !attempt->counted ? NULL
                                        : json_pack("{sI sI sI}", "files", (json_int_t)tally->files,
                                                    "insertions", (json_int_t)tally->insertions,
                                                    "deletions", (json_int_t)tally->deletions);
    return json_pack("{si ss? ss sI sO? sO? so? so?}", "number", (int)attempt->number, "sandbox",
                     attempt->name, "status", status_names[attempt->status], "duration_ms",
                     (json_int_t)attempt->milliseconds, "command", attempt->command, "check",
                     attempt->check, "changes", changes, "error",
                     attempt->error ? document_escaped_text(attempt->error) : NULL);
}

char *try_describe_status(json_t *attempt)
{
    const char *status = document_get_string(attempt, "status");
    const char *stage = text_equal(status, status_names[ATTEMPT_FAILED])         ? "command"
                        : text_equal(status, status_names[ATTEMPT_CHECK_FAILED]) ? "check"
                                                                                 : NULL;
    return stage ? text_format("%s (%" PRId64 ")", status,
                               document_get_integer(json_object_get(attempt, stage), "status"))
                 : text_copy(status);
}

enum {
    RANK_LENGTH = 4
};

/* Less is better. Doing nothing would otherwise be the smallest change, and always win. */
static void rank(const struct attempt *attempt, uint64_t keys[static RANK_LENGTH])
{
    const struct review_tally *changes = &attempt->changes;
    keys[0] = !attempt->counted ? 1 : changes->files == 0 ? 2 : 0;
    keys[1] = changes->insertions + changes->deletions;
    keys[2] = changes->files;
    keys[3] = attempt->milliseconds;
}

bool attempt_beats(const struct attempt *attempt, const struct attempt *other)
{
    if (attempt->status != ATTEMPT_PASSED || !other)
        return attempt->status == ATTEMPT_PASSED;
    uint64_t ours[RANK_LENGTH], theirs[RANK_LENGTH];
    rank(attempt, ours);
    rank(other, theirs);
    for (size_t index = 0; index < RANK_LENGTH; index++) {
        if (ours[index] != theirs[index])
            return ours[index] < theirs[index];
    }
    return false;
}
