/*
 * Each of an agent's calls is a process, so the list of what a session holds is in shared memory,
 * under a lock that dies with its holder. That lock is taken before a sandbox's, never after.
 */

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "vmm/base/document.h"
#include "vmm/base/process.h"
#include "vmm/host/grants/policy_report.h"
#include "vmm/host/history/checkpoints.h"
#include "vmm/host/interface/sessions.h"
#include "vmm/host/life/create.h"
#include "vmm/host/life/removal.h"
#include "vmm/host/life/rollback.h"
#include "vmm/host/owners/ownership.h"
#include "vmm/host/review/review.h"
#include "vmm/host/sandbox/record.h"
#include "vmm/host/sandbox/undo_steps.h"
#include "vmm/host/saves/saving.h"

/* The identifier tells it from a later bearer of its name. A free slot has no name. */
struct holding {
    char name[64];
    char identifier[64];
};

struct holdings {
    struct holding sandboxes[SESSION_SANDBOX_LIMIT];
    struct holding snapshots[SESSION_SNAPSHOT_LIMIT];
    bool has_had_main;
};

struct session {
    struct runtime *runtime;
    struct sandbox_request request; /* the user's, for the main sandbox; borrowed */
    char *main_name;
    uint32_t most_sandboxes;
    char *server; /* from process_describe_self */
    int lock;
    struct holdings *holdings;
};

/* With an empty `name`, a free slot. */
static struct holding *find(struct holding *slots, size_t count, const char *name)
{
    for (size_t index = 0; index < count; index++) {
        if (strncmp(slots[index].name, name, sizeof slots->name) == 0)
            return &slots[index];
    }
    return NULL;
}

static struct holding *find_sandbox(const struct session *session, const char *name)
{
    return find(session->holdings->sandboxes, SESSION_SANDBOX_LIMIT, name);
}

static struct holding *find_snapshot(const struct session *session, const char *name)
{
    return find(session->holdings->snapshots, SESSION_SNAPSHOT_LIMIT, name);
}

static void hold(struct holding *slot, const char *name, const char *identifier)
{
    snprintf(slot->identifier, sizeof slot->identifier, "%s", identifier);
    snprintf(slot->name, sizeof slot->name, "%s", name);
}

static bool not_held(const char *kind, const char *name, struct error *error)
{
    return refusal(error, ENOENT,
                   "this session has no %s named '%.100s'; the list tool shows what it has", kind,
                   name);
}

/* If the session has no such sandbox the error's code is ENOENT. So too for a snapshot. */
static bool open_held_sandbox(const struct session *session, struct sandbox *sandbox,
                              const char *name, enum sandbox_access access, struct error *error)
{
    const struct holding *slot = name[0] ? find_sandbox(session, name) : NULL;
    if (slot &&
        sandbox_open_exactly(sandbox, session->runtime, name, slot->identifier, access, error))
        return true;
    return (!slot || error->code == ENOENT) && not_held("sandbox", name, error);
}

static bool check_held_snapshot(const struct session *session, const char *name,
                                struct error *error)
{
    scoped_snapshot struct snapshot snapshot = SNAPSHOT_CLOSED;
    const struct holding *slot = name[0] ? find_snapshot(session, name) : NULL;
    bool opened = slot && snapshot_open(&snapshot, session->runtime, name, error);
    if (opened && text_equal(snapshot.identifier, slot->identifier))
        return true;
    return !slot || opened || error->code == ENOENT ? not_held("snapshot", name, error) : false;
}

static void unlock(struct session **session)
{
    if (*session)
        fcntl((*session)->lock, F_SETLK, &(struct flock){.l_type = F_UNLCK});
}
#define scoped_lock scoped(unlock)

static struct session *lock(struct session *session, struct error *error)
{
    /* Unlike flock's, this kind belongs to a process, though all share one open file. */
    if (fcntl(session->lock, F_SETLKW, &(struct flock){.l_type = F_WRLCK}) == 0)
        return session;
    error_set_errno(error, "cannot lock the session");
    return NULL;
}

/* Also frees the slots of those that have been removed, by the agent or by the user. */
static void survey_sandboxes(struct session *session, struct text_list *names)
{
    for (size_t index = 0; index < SESSION_SANDBOX_LIMIT; index++) {
        struct holding *slot = &session->holdings->sandboxes[index];
        scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
        struct error error;
        if (open_held_sandbox(session, &sandbox, slot->name, SANDBOX_PEEK, &error) ||
            error.code != ENOENT)
            text_list_add(names, slot->name);
        else
            *slot = (struct holding){0};
    }
}

static void survey_snapshots(struct session *session, struct text_list *names)
{
    for (size_t index = 0; index < SESSION_SNAPSHOT_LIMIT; index++) {
        struct holding *slot = &session->holdings->snapshots[index];
        struct error error;
        if (check_held_snapshot(session, slot->name, &error) || error.code != ENOENT)
            text_list_add(names, slot->name);
        else
            *slot = (struct holding){0};
    }
}

static bool check_room(struct session *session, uint32_t more, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    survey_sandboxes(session, &names);
    return names.count + more <= session->most_sandboxes ||
           failure(error,
                   "this session may have %u sandboxes, and has %zu; remove a fork, or ask the "
                   "user to raise --max-sandboxes",
                   session->most_sandboxes, names.count);
}

struct arrivals {
    struct session *session;
    struct text_list *names;
};

/* After check_room. */
static void welcome(void *context, struct sandbox *sandbox)
{
    struct arrivals *arrivals = context;
    hold(find_sandbox(arrivals->session, ""), sandbox->name, sandbox->identifier);
    text_list_add(arrivals->names, sandbox->name);
    if (!arrivals->session->request.drops_changes)
        return;
    /* So that `gc` drops it, should the janitor be killed along with the server. */
    struct error left_to_janitor;
    sandbox->owner = text_copy(arrivals->session->server);
    record_write(sandbox, DURABILITY_POWER, &left_to_janitor);
}

static bool create_main(struct session *session, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    struct sandbox_request request = session->request;
    request.name = session->main_name;
    request.created = welcome;
    request.context = &(struct arrivals){session, &names};
    if (!check_room(session, 1, error) || !sandbox_create(session->runtime, &request, error))
        return false;
    runtime_notify(session->runtime, "started the sandbox %s", session->main_name);
    if (session->holdings->has_had_main)
        runtime_tell(
            session->runtime,
            text_format("%s had expired or been removed by the user, so this is a new sandbox, "
                        "without its files and processes",
                        session->main_name));
    session->holdings->has_had_main = true;
    return true;
}

static bool check_unexpired(const struct sandbox *sandbox, struct error *error)
{
    const char *name = sandbox->name;
    if (sandbox->kept)
        return failure(
            error,
            "%s has no machine any more, but its changes to the workspace are kept, and "
            "the diff tool shows them; ask the user to take them with `cordon apply %s`, "
            "and then to run `cordon rm %s`",
            name, name, name);
    return !sandbox_has_expired(sandbox) ||
           failure(error,
                   "the time to live of %s has run out, and it is stopped with all its files; ask "
                   "the user to run `cordon resume %s --ttl 1h`",
                   name, name);
}

static bool open_or_create(struct session *session, struct sandbox *sandbox, const char *name,
                           enum sandbox_access access, struct error *error)
{
    name = name ?: session->main_name;
    if (open_held_sandbox(session, sandbox, name, access, error))
        return access == SANDBOX_PEEK || check_unexpired(sandbox, error);
    return error->code == ENOENT && text_equal(name, session->main_name) &&
           create_main(session, error) && open_held_sandbox(session, sandbox, name, access, error);
}

const char *session_main_name(const struct session *session)
{
    return session->main_name;
}

uint32_t session_most_sandboxes(const struct session *session)
{
    return session->most_sandboxes;
}

static bool open_locking(struct session *session, struct sandbox *sandbox, const char *name,
                         enum sandbox_access access, struct error *error)
{
    scoped_lock struct session *locked = lock(session, error);
    return locked && open_or_create(session, sandbox, name, access, error);
}

struct sandbox *session_find(struct session *session, const char *name, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    return open_locking(session, &sandbox, name, SANDBOX_PEEK, error) ? sandbox_hand_out(&sandbox)
                                                                      : NULL;
}

struct sandbox *session_use(struct session *session, const char *name, bool *booted,
                            struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!open_locking(session, &sandbox, name, SANDBOX_USE, error))
        return NULL;
    *booted = sandbox_state(&sandbox) == SANDBOX_STOPPED;
    if (*booted && !(sandbox_relock(&sandbox, SANDBOX_CHANGE, error) &&
                     sandbox_resume(&sandbox, RESUMING_ONWARD, error)))
        return NULL;
    return sandbox_hand_out(&sandbox);
}

/* Without the lock, a slot that is being filled matches no sandbox yet. */
json_t *session_brief(struct session *session, const char *name, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    name = name ?: session->main_name;
    if (open_held_sandbox(session, &sandbox, name, SANDBOX_PEEK, error))
        return policy_briefing_for_sandbox(&sandbox, error);
    if (error->code != ENOENT || !text_equal(name, session->main_name))
        return NULL;
    return policy_briefing_for_request(session->runtime, &session->request, error);
}

bool session_fork(struct session *session, const char *name, struct sandbox_request request,
                  struct text_list *forks, struct error *error)
{
    scoped_lock struct session *locked = lock(session, error);
    scoped_sandbox struct sandbox parent = SANDBOX_CLOSED;
    uint64_t pause;
    request.share_workspace = session->request.share_workspace;
    request.created = welcome;
    request.context = &(struct arrivals){session, forks};
    return locked && open_or_create(session, &parent, name, SANDBOX_CHANGE, error) &&
           check_room(session, request.count, error) &&
           sandbox_fork(&parent, &request, &pause, error);
}

char *session_snapshot(struct session *session, const char *name, const char *checkpoint,
                       struct error *error)
{
    scoped_lock struct session *locked = lock(session, error);
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    scoped_snapshot struct snapshot snapshot = SNAPSHOT_CLOSED;
    scoped_text_list struct text_list names = {0};
    if (!locked)
        return NULL;
    survey_snapshots(session, &names);
    struct holding *slot = find_snapshot(session, "");
    if (!slot) {
        error_set(error, "this session may have %d snapshots; remove one first",
                  SESSION_SNAPSHOT_LIMIT);
        return NULL;
    }
    if (!open_or_create(session, &sandbox, name, SANDBOX_CHANGE, error) ||
        !checkpoint_make_snapshot(&snapshot, &sandbox, checkpoint, NULL, error))
        return NULL;
    hold(slot, snapshot.name, snapshot.identifier);
    return text_copy(snapshot.name);
}

bool session_check_unpaused(const struct sandbox *sandbox, struct error *error)
{
    return sandbox_state(sandbox) != SANDBOX_PAUSED ||
           failure(error, "the user has paused %s; ask them to run `cordon resume %s`",
                   sandbox->name, sandbox->name);
}

bool session_rollback(struct session *session, const char *name, const char *snapshot,
                      struct error *error)
{
    scoped_lock struct session *locked = lock(session, error);
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!locked || (snapshot[0] != '@' && !check_held_snapshot(session, snapshot, error)) ||
        !open_or_create(session, &sandbox, name, SANDBOX_CHANGE, error))
        return false;
    return session_check_unpaused(&sandbox, error) &&
           sandbox_rollback(&sandbox, snapshot, session->request.share_workspace, false, error);
}

/* Nothing deletes kept work, so an agent must not be able to make it without end. */
static bool admit_undo(void *context, const struct undo_step *step, struct error *error)
{
    struct session *session = context;
    scoped_text_list struct text_list names = {0};
    survey_sandboxes(session, &names);
    return step->kind != UNDO_SYNC ||
           (names.count <= session->most_sandboxes && find_sandbox(session, "")) ||
           failure(error, "this session has no room for work that may have to be put aside; remove "
                          "a fork first");
}

json_t *session_undo(struct session *session, const char *name, struct error *error)
{
    scoped_lock struct session *locked = lock(session, error);
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!locked || !open_or_create(session, &sandbox, name, SANDBOX_USE, error) ||
        !session_check_unpaused(&sandbox, error))
        return NULL;
    sandbox_unlock(&sandbox);
    const struct undo_request request = {.identifier = sandbox.identifier,
                                         .only_untyped = true,
                                         .spares_host = true,
                                         .admit = admit_undo,
                                         .context = session};
    json_t *result = review_undo(session->runtime, &request, error);
    scoped_free char *command = document_get_text(result, "command");
    scoped_free char *aside_name = document_get_text(result, "aside");
    scoped_sandbox struct sandbox aside = SANDBOX_CLOSED;
    struct error removed;
    if (aside_name && text_equal(command, undo_kind_name(UNDO_SYNC)) &&
        sandbox_open(&aside, session->runtime, aside_name, SANDBOX_PEEK, &removed))
        hold(find_sandbox(session, ""), aside.name, aside.identifier);
    return result;
}

bool session_remove_fork(struct session *session, const char *name, struct error *error)
{
    if (text_equal(name, session->main_name))
        return failure(error,
                       "the main sandbox lasts as long as the session; roll it back instead");
    scoped_lock struct session *locked = lock(session, error);
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!locked || !open_held_sandbox(session, &sandbox, name, SANDBOX_CHANGE, error) ||
        !removal_shelve(&sandbox, error))
        return false;
    /* If the user brings it back, it is theirs. */
    *find_sandbox(session, name) = (struct holding){0};
    return true;
}

bool session_remove_snapshot(struct session *session, const char *name, struct error *error)
{
    scoped_lock struct session *locked = lock(session, error);
    return locked && check_held_snapshot(session, name, error) &&
           snapshot_remove(session->runtime, name, error);
}

bool session_list(struct session *session, struct text_list *sandboxes, struct text_list *snapshots,
                  struct error *error)
{
    scoped_lock struct session *locked = lock(session, error);
    if (!locked)
        return false;
    survey_sandboxes(session, sandboxes);
    survey_snapshots(session, snapshots);
    return true;
}

/* Nobody else is using the session by now, so this needs no lock. */
static void clean_up(struct runtime *runtime, const void *context)
{
    const struct session *session = context;
    struct error error;
    for (size_t index = 0; index < SESSION_SANDBOX_LIMIT; index++) {
        struct holding *slot = &session->holdings->sandboxes[index];
        scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
        if (open_held_sandbox(session, &sandbox, slot->name, SANDBOX_PEEK, &error))
            ownership_end(&sandbox, !session->request.drops_changes);
        else if (error.code != ENOENT)
            runtime_notify(runtime, "%s is left: %s", slot->name, error.message);
        *slot = (struct holding){0};
    }
    for (size_t index = 0; index < SESSION_SNAPSHOT_LIMIT; index++) {
        struct holding *slot = &session->holdings->snapshots[index];
        if (!(check_held_snapshot(session, slot->name, &error) &&
              snapshot_remove(runtime, slot->name, &error)) &&
            error.code != ENOENT)
            runtime_notify(runtime, "%s is left: %s", slot->name, error.message);
        *slot = (struct holding){0};
    }
}

struct session *session_create(struct runtime *runtime, const struct sandbox_request *request,
                               uint32_t most_sandboxes, struct error *error)
{
    scoped(session_cleanup) struct session *session = allocate(1, sizeof *session);
    *session = (struct session){.runtime = runtime,
                                .request = *request,
                                .main_name = text_copy(request->name) ?: store_invent_name(),
                                .most_sandboxes = most_sandboxes,
                                .server = process_describe_self(),
                                .lock = memfd_create("session", MFD_CLOEXEC)};
    void *memory = session->lock >= 0 && ftruncate(session->lock, sizeof *session->holdings) == 0
                       ? mmap(NULL, sizeof *session->holdings, PROT_READ | PROT_WRITE, MAP_SHARED,
                              session->lock, 0)
                       : MAP_FAILED;
    if (memory == MAP_FAILED) {
        error_set_errno(error, "cannot make shared memory");
        return NULL;
    }
    session->holdings = memory;
    scoped_json json_t *rules = session_brief(session, NULL, error);
    bool begun = rules && store_check_name(session->main_name, error) &&
                 ownership_begin(runtime, (struct janitor){clean_up, session, true}, error);
    return begun ? take_pointer(&session) : NULL;
}

void session_destroy(struct session *session)
{
    if (session->holdings) {
        clean_up(session->runtime, session);
        munmap(session->holdings, sizeof *session->holdings);
    }
    close_fd(&session->lock);
    free(session->main_name);
    free(session->server);
    free(session);
}
