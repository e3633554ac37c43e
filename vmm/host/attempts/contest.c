/* One `try`: making the forks, running an attempt in each at once, and naming the winner. */
#include <string.h>
#include <sys/param.h>

#include "vmm/base/document.h"
#include "vmm/base/process.h"
#include "vmm/base/threads.h"
#include "vmm/host/attempts/attempt.h"
#include "vmm/host/interface/files.h"
#include "vmm/host/sandbox/sandbox.h"

/* The forks that have started, in order. */
struct field {
    struct text_list names, identifiers;
    bool has_branch, can_apply;
};

static void field_clear(struct field *field)
{
    text_list_clear(&field->names);
    text_list_clear(&field->identifiers);
}

static void enter(void *context, struct sandbox *fork)
{
    struct field *field = context;
    text_list_add(&field->names, fork->name);
    text_list_add(&field->identifiers, fork->identifier);
    field->has_branch = specification_has_branch(&fork->specification);
    field->can_apply = field->has_branch && !specification_is_read_only(&fork->specification);
}

/* Never that of an earlier `try`, whose printed commands may yet be pasted. */
static char *choose_name(const struct try_request *request)
{
    scoped_free char *random = store_invent_identifier();
    return text_copy(request->forks.name) ?: text_format("try-%.6s", random);
}

/* Forks never follow the host, so their parent does it for them, as it would before a command. */
static void catch_up(struct sandbox *parent, const struct try_request *request)
{
    struct error left_to_fork;
    if (request->forks.checkpoint || parent->following == FOLLOWING_NEVER ||
        sandbox_state(parent) != SANDBOX_RUNNING)
        return;
    int stream = sandbox_reach_place(parent, &(struct guest_place){0}, NULL, &left_to_fork);
    close_fd(&stream);
}

/* From a fork, because the parent may have moved on since. */
static struct review *read_start(struct runtime *runtime, const char *fork)
{
    scoped(review_cleanup) struct review *start = review_create();
    struct error error;
    if (review_show(start, runtime, &(struct review_request){.name = fork, .aside = true}, &error))
        return take_pointer(&start);
    runtime_notify(runtime, "changes will not be counted: %s", error.message);
    return NULL;
}

static void *run_attempt(void *context)
{
    struct attempt *attempt = context;
    attempt_run(attempt);
    scoped_json json_t *description = attempt_describe(attempt);
    if (attempt->contest->request->ended)
        attempt->contest->request->ended(description);
    return NULL;
}

static void run_together(struct attempt *attempts, size_t count)
{
    scoped_free pthread_t *threads = allocate(count, sizeof *threads);
    size_t started = 0;
    process_raise_descriptor_limit();
    for (struct attempt *attempt = attempts; attempt < attempts + count; attempt++) {
        if (threads_start(&threads[started], 0, run_attempt, attempt)) {
            started++;
            continue;
        }
        attempt->error = text_format("cannot start a thread: %s", strerror(errno));
        runtime_notify(attempt->contest->runtime, "%s: %s", attempt->name, attempt->error);
    }
    while (started > 0)
        pthread_join(threads[--started], NULL);
}

static json_t *report(const struct contest *contest, const struct field *field,
                      const struct attempt *attempts)
{
    const struct attempt *winner = NULL;
    json_t *descriptions = json_array();
    bool interrupted = false;
    for (const struct attempt *attempt = attempts; attempt < attempts + contest->count; attempt++) {
        json_array_append_new(descriptions, attempt_describe(attempt));
        interrupted |= attempt->status == ATTEMPT_INTERRUPTED;
        winner = attempt_beats(attempt, winner) ? attempt : winner;
    }
    return json_pack("{ss? sb sb so? so}", "winner", winner ? winner->name : NULL, "interrupted",
                     interrupted, "can_apply", field->can_apply, "inherited_files",
                     contest->start ? json_integer((json_int_t)review_count(contest->start).files)
                                    : NULL,
                     "attempts", descriptions);
}

/* If the field is short of forks, `error` says why. */
static json_t *hold_contest(struct runtime *runtime, const struct try_request *request,
                            const struct field *field, struct error *error)
{
    struct contest contest = {runtime, request, MAX(request->forks.count, 1),
                              .counting = PTHREAD_MUTEX_INITIALIZER};
    size_t forks = field->names.count;
    if (forks == 0)
        return NULL;
    if (forks < contest.count) {
        error_advise(error);
        runtime_notify(runtime, "going on with %zu of %u forks: %s", forks, contest.count,
                       error->message);
    }
    if (request->forked)
        request->forked(&field->names);
    scoped(review_cleanup) struct review *start =
        field->has_branch && !contest_is_interrupted(&contest)
            ? read_start(runtime, field->names.items[0])
            : NULL;
    contest.start = start;

    scoped_free struct attempt *attempts = allocate(contest.count, sizeof *attempts);
    for (uint32_t index = 0; index < contest.count; index++) {
        bool exists = index < forks;
        attempts[index] = (struct attempt){
            &contest, index + 1, exists ? text_copy(field->names.items[index]) : NULL,
            exists ? text_copy(field->identifiers.items[index]) : NULL,
            .error = exists ? NULL : text_copy(error->message)};
    }
    run_together(attempts, forks);
    json_t *result = report(&contest, field, attempts);
    for (uint32_t index = 0; index < contest.count; index++)
        attempt_clear(&attempts[index]);
    return result;
}

json_t *cordon_try(struct runtime *runtime, const char *name, const struct try_request *request,
                   struct error *error)
{
    scoped_sandbox struct sandbox parent = SANDBOX_CLOSED;
    /* The fork says what is wrong with a name that does not open. */
    if (!strchr(name, '@') && sandbox_open(&parent, runtime, name, SANDBOX_PEEK, error))
        catch_up(&parent, request);
    sandbox_close(&parent);

    scoped(field_clear) struct field field = {0};
    scoped_free char *stem = choose_name(request);
    struct sandbox_request forks = request->forks;
    forks.name = stem;
    forks.created = enter;
    forks.context = &field;
    uint64_t pause;
    cordon_fork(runtime, name, &forks, &pause, error);
    return hold_contest(runtime, request, &field, error);
}

json_t *session_try(struct session *session, const char *name, const struct try_request *request,
                    struct error *error)
{
    scoped_handle struct sandbox *parent = session_find(session, name, error);
    if (!parent)
        return NULL;
    catch_up(parent, request);

    scoped(field_clear) struct field field = {0};
    scoped_text_list struct text_list names = {0};
    scoped_free char *stem = choose_name(request);
    struct sandbox_request forks = request->forks;
    forks.name = stem;
    session_fork(session, name, forks, &names, error);
    for (size_t index = 0; index < names.count; index++) {
        scoped_handle struct sandbox *fork = session_find(session, names.items[index], error);
        if (!fork)
            break;
        enter(&field, fork);
    }
    return hold_contest(parent->runtime, request, &field, error);
}
