/* Finding the step to take back. */
#include "vmm/host/review/undo.h"

#include <errno.h>
#include <sys/file.h>
#include <time.h>

#include "vmm/base/document.h"
#include "vmm/host/life/removal.h"
#include "vmm/host/life/undo_budget.h"
#include "vmm/host/sandbox/audit.h"

enum {
    NAMED_LIMIT = 8,
};

static bool is_asked_for(const struct undo_step *step, const struct undo_request *request,
                         const struct sandbox *named, const char *directory)
{
    if (step->kind == UNDO_REMAINS)
        return false;
    /* A machine that an undo has displaced has its sandbox's identifier, but not its name. */
    if (step->kind == UNDO_REMOVAL && (request->name || request->identifier))
        return text_equal(step->name, request->name);
    if (request->identifier)
        return text_equal(step->identifier, request->identifier);
    if (request->name)
        return named->identifier ? text_equal(step->identifier, named->identifier)
                                 : text_equal(step->name, request->name);
    return step->typed_in && directory &&
           (text_equal(step->typed_in, directory) ||
            (step->workspace && path_is_within(directory, step->workspace)));
}

/* Adds the names of up to `limit` of the steps that are asked for, newest first. */
static bool find_steps(struct runtime *runtime, const struct undo_request *request, size_t limit,
                       struct text_list *found, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    scoped_sandbox struct sandbox named = SANDBOX_CLOSED;
    if ((request->name && !store_check_name(request->name, error)) ||
        !undo_steps_list(runtime, &names, error))
        return false;
    if (request->name)
        sandbox_open(&named, runtime, request->name, SANDBOX_PEEK, error);
    for (size_t index = names.count; index-- > 0 && found->count < limit;) {
        scoped_undo_step struct undo_step step = UNDO_STEP_CLOSED;
        /* To pass over one that cannot be read would be to undo the wrong one. */
        if (!undo_step_open(&step, runtime, names.items[index], 0, error) && error->code != ENOENT)
            return false;
        if (step.name && is_asked_for(&step, request, &named, runtime->typed_in))
            text_list_add(found, names.items[index]);
    }
    return true;
}

json_t *review_list_undoable(struct runtime *runtime, const struct undo_request *request,
                             struct error *error)
{
    scoped_text_list struct text_list names = {0};
    if (!find_steps(runtime, request, SIZE_MAX, &names, error))
        return NULL;
    json_t *steps = json_array();
    for (size_t index = 0; index < names.count; index++) {
        scoped_undo_step struct undo_step step = UNDO_STEP_CLOSED;
        if (undo_step_open(&step, runtime, names.items[index], 0, error))
            json_array_append_new(steps, json_pack("{sI ss ss}", "time",
                                                   (json_int_t)undo_step_time(names.items[index]),
                                                   "command", undo_kind_name(step.kind), "sandbox",
                                                   step.name));
    }
    return steps;
}

static bool bring_back(struct undo_step *step, struct runtime *runtime, struct undone *undone,
                       struct error *error)
{
    scoped_sandbox struct sandbox restored = SANDBOX_CLOSED;
    if (!removal_undo(step, runtime, &restored, error))
        return false;
    if (!text_equal(restored.name, step->name))
        runtime_notify(runtime, "the name %s is taken, so it is back as %s", step->name,
                       restored.name);
    text_list_add(&undone->sandboxes, restored.name);
    return true;
}

static bool descends_from(const struct undo_step *step, struct runtime *runtime,
                          const char *identifier)
{
    scoped_sandbox struct sandbox record = SANDBOX_CLOSED;
    struct error unreadable;
    return undo_step_open_record(step, runtime, &record, &unreadable) &&
           text_list_contains(&record.ancestors, identifier);
}

/* All that one `rm` removed; if a sandbox was named, only that and its forks. */
static bool undo_removal(struct undo_step *step, struct runtime *runtime, bool named,
                         struct undone *undone, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    if (!bring_back(step, runtime, undone, error) || !undo_steps_list(runtime, &names, error))
        return false;
    for (size_t index = 0; step->group && index < names.count; index++) {
        scoped_undo_step struct undo_step other = UNDO_STEP_CLOSED;
        if (!undo_step_open(&other, runtime, names.items[index], 0, error) ||
            !text_equal(other.group, step->group) ||
            (named && !descends_from(&other, runtime, step->identifier)))
            continue;
        undo_step_close(&other);
        if (undo_step_open(&other, runtime, names.items[index], LOCK_EX | LOCK_NB, error) &&
            !bring_back(&other, runtime, undone, error))
            return false;
    }
    const struct text_list *returned = &undone->sandboxes;
    undone->summary = text_copy("brought");
    for (size_t index = 0; index < returned->count && index < NAMED_LIMIT; index++)
        text_append(&undone->summary, "%s %s", index ? "," : "", returned->items[index]);
    if (returned->count > NAMED_LIMIT)
        text_append(&undone->summary, " and %zu more", returned->count - NAMED_LIMIT);
    text_append(&undone->summary, " back");
    return true;
}

static bool undo_rollback(struct undo_step *step, struct runtime *runtime,
                          const struct undo_request *request, struct undone *undone,
                          struct error *error)
{
    scoped_free char *name = sandbox_find_name(runtime, step->identifier, step->name);
    scoped_sandbox struct sandbox present = SANDBOX_CLOSED;
    if (name && !sandbox_open(&present, runtime, name, SANDBOX_CHANGE, error))
        return false;
    if (!text_equal(present.identifier, step->identifier) || present.kept) {
        if (request->only_untyped)
            return failure(error, "its machine has gone, and only the user can bring one back");
        if (!bring_back(step, runtime, undone, error))
            return false;
        undone->summary = text_format("brought %s back as it was before its rollback",
                                      undone->sandboxes.items[0]);
        return true;
    }
    if (!rollback_undo(step, &present, &undone->aside, error))
        return false;
    /* The displaced machine may be much larger than the one whose place it took. */
    sandbox_unlock(&present);
    close_fd(&step->entry.lock);
    undo_budget_enforce(runtime);
    text_list_add(&undone->sandboxes, name);
    undone->summary = text_format("undid the rollback of %s; if you need what it did after that, "
                                  "`cordon undo %s` brings that back as another sandbox",
                                  name, undone->aside);
    return true;
}

static bool take_back(struct undo_step *step, struct runtime *runtime,
                      const struct undo_request *request, struct undone *undone,
                      struct error *error)
{
    bool writes_host = step->kind == UNDO_APPLY || step->kind == UNDO_COMMITS;
    if ((request->only_untyped && step->typed_in) || (request->spares_host && writes_host)) {
        error_set(error, "the last step of %s is the user's `cordon %s`, which only they can undo",
                  step->name, undo_kind_name(step->kind));
        error->code = EPERM;
        return false;
    }
    if (request->admit && !request->admit(request->context, step, error))
        return false;
    switch (step->kind) {
    case UNDO_APPLY:
        return undo_apply(step, runtime, undone, error);
    case UNDO_COMMITS:
        return undo_commits(step, undone, error);
    case UNDO_ROLLBACK:
        return undo_rollback(step, runtime, request, undone, error);
    case UNDO_REMOVAL:
        return undo_removal(step, runtime, request->name != NULL, undone, error);
    default:
        return undo_in_guest(step, runtime, undone, error);
    }
}

static void audit(const struct undo_step *step, struct runtime *runtime, const char *name)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    const struct sandbox gone = {.runtime = runtime,
                                 .entry = step->entry,
                                 .name = step->name,
                                 .identifier = step->identifier};
    struct error absent;
    audit_record(sandbox_open(&sandbox, runtime, name, SANDBOX_PEEK, &absent) ? &sandbox : &gone,
                 "undo", json_pack("{ss}", "command", undo_kind_name(step->kind)));
}

static bool open_last(struct undo_step *step, struct runtime *runtime,
                      const struct undo_request *request, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    if (!review_recover(runtime, error) || !find_steps(runtime, request, 1, &names, error))
        return false;
    if (names.count == 0) {
        error_set(error, "there is nothing to undo %s%s; steps are kept for a week",
                  request->name         ? "for "
                  : request->identifier ? "for it"
                                        : "in this project",
                  request->name ?: "");
        if (!request->name && !request->identifier)
            error_append(error, ". Name the sandbox if an agent or `gc` took the step");
        error->code = ENOENT;
        return false;
    }
    return undo_step_open(step, runtime, names.items[0], LOCK_EX, error) ||
           (error->code == ENOENT &&
            failure(error, "another command has just undone or erased the last step; see `cordon "
                           "undo --list`"));
}

json_t *review_undo(struct runtime *runtime, const struct undo_request *request,
                    struct error *error)
{
    scoped_undo_step struct undo_step step = UNDO_STEP_CLOSED;
    scoped(undone_clear) struct undone undone = {.name_for_aside = request->name_for_aside};
    if (!open_last(&step, runtime, request, error))
        return NULL;
    if (!take_back(&step, runtime, request, &undone, error)) {
        error_prefix(error, "cannot undo the %s of %s", undo_kind_name(step.kind), step.name);
        return NULL;
    }
    if (undone.sandboxes.count == 0)
        text_list_add(&undone.sandboxes, step.name);
    for (size_t index = 0; index < undone.sandboxes.count; index++)
        audit(&step, runtime, undone.sandboxes.items[index]);
    return json_pack("{ss so so ss? ss}", "command", undo_kind_name(step.kind), "sandboxes",
                     document_text_list(&undone.sandboxes), "left_alone",
                     document_text_list(&undone.left_alone), "aside", undone.aside, "summary",
                     undone.summary);
}
