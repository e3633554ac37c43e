#include "vmm/host/sandbox/undo_steps.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <unistd.h>

#include "vmm/base/clock.h"
#include "vmm/base/document.h"
#include "vmm/base/path.h"
#include "vmm/host/sandbox/record.h"
#include "vmm/host/store/file_names.h"
#include "vmm/shared/packs/holdings.h"
#include "vmm/shared/packs/reduction.h"

#define FILE_PENDING "step.pending"
#define FILE_AFTER "base.after"

enum {
    FORMAT = 1
};

static const char *const kind_names[] = {
    "apply", "apply --git-branch", "sync", "discard", "rollback", "rm", "remains"};

const char *undo_kind_name(enum undo_kind kind)
{
    return kind_names[kind];
}

void undo_step_close(struct undo_step *step)
{
    entry_release(&step->entry);
    free(step->name);
    free(step->identifier);
    free(step->workspace);
    free(step->typed_in);
    free(step->group);
    json_decref(step->details);
    *step = UNDO_STEP_CLOSED;
}

void undo_step_describe(struct undo_step *step, enum undo_kind kind, const struct sandbox *sandbox)
{
    step->kind = kind;
    step->name = text_copy(sandbox->name);
    step->identifier = text_copy(sandbox->identifier);
    step->workspace = text_copy(sandbox->specification.workspace);
    step->typed_in = text_copy(sandbox->runtime->typed_in);
    step->was_running = sandbox_state(sandbox) == SANDBOX_RUNNING;
}

static bool write_as(const struct undo_step *step, const struct entry *entry, const char *name,
                     struct error *error)
{
    scoped_json json_t *object = json_pack(
        "{si ss ss ss so so ss? sb sb sO?}", "format", FORMAT, "kind", kind_names[step->kind],
        "name", step->name, "id", step->identifier, "workspace", document_text(step->workspace),
        "typed_in", document_text(step->typed_in), "group", step->group, "has_work", step->has_work,
        "was_running", step->was_running, "details", step->details);
    scoped_free char *path = entry_file(entry, name);
    return document_write(path, object, DURABILITY_POWER, error);
}

bool undo_step_write(const struct undo_step *step, const struct entry *entry, struct error *error)
{
    return write_as(step, entry, FILE_STEP, error);
}

bool undo_steps_list(const struct runtime *runtime, struct text_list *names, struct error *error)
{
    return store_list(runtime, SHELF_UNDO, names, error);
}

int64_t undo_step_time(const char *name)
{
    return strtoll(name, NULL, 10) / 1000000000;
}

const char *undo_step_owner(const char *name)
{
    const char *dash = strchr(name, '-');
    return dash ? dash + 1 : "";
}

bool undo_steps_exist(const struct runtime *runtime, const char *identifier)
{
    scoped_text_list struct text_list names = {0};
    struct error none;
    undo_steps_list(runtime, &names, &none);
    for (size_t index = 0; index < names.count; index++) {
        if (text_equal(undo_step_owner(names.items[index]), identifier))
            return true;
    }
    return false;
}

bool undo_step_shelve(struct entry *entry, const struct runtime *runtime, const char *identifier,
                      struct error *error)
{
    scoped_text_list struct text_list names = {0};
    if (!undo_steps_list(runtime, &names, error))
        return false;
    /* The order holds even if the clock is set back. */
    int64_t newest = names.count ? strtoll(names.items[names.count - 1], NULL, 10) : 0;
    int64_t now = MAX(clock_nanoseconds(CLOCK_REALTIME), MIN(newest, INT64_MAX - 1) + 1);
    scoped_free char *name = text_format("%019" PRId64 "-%s", now, identifier);
    return entry_publish(entry, runtime, SHELF_UNDO, name, error);
}

bool undo_step_stage(struct undo_step *step, const struct sandbox *sandbox, struct base *base,
                     struct error *error)
{
    if (!entry_stage(&step->entry, sandbox->runtime, error))
        return false;
    struct sandbox copy = *sandbox;
    copy.entry = step->entry;
    scoped(packs_cleanup) struct packs *packs = packs_open(step->entry.path, error);
    scoped_free char *from = entry_file(&sandbox->entry, FILE_BASELINE);
    scoped_free char *to = entry_file(&step->entry, FILE_BASELINE);
    return packs && record_write(&copy, DURABILITY_POWER, error) &&
           (!base ||
            (packer_flush(base->packer, error) && pack_link_all(base->packs, packs, error) &&
             (link(from, to) == 0 || errno == ENOENT ||
              failure_errno(error, "cannot link %s", from))));
}

bool undo_step_keep_roots(struct base *own, const struct roots *before, const struct roots *after,
                          struct error *error)
{
    own->roots = *before;
    return packer_flush(own->packer, error) &&
           roots_write_as(own->packs, FILE_AFTER, after, DURABILITY_POWER, error) &&
           base_write(own, DURABILITY_POWER, error);
}

bool undo_step_publish(struct undo_step *step, const struct runtime *runtime, bool pending,
                       struct error *error)
{
    scoped_free char *shelf = store_path(runtime, SHELF_UNDO, NULL);
    return write_as(step, &step->entry, pending ? FILE_PENDING : FILE_STEP, error) &&
           undo_step_shelve(&step->entry, runtime, step->identifier, error) &&
           files_sync(shelf, error);
}

void undo_step_confirm(const char *path)
{
    scoped_fd int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (renameat(directory, FILE_PENDING, directory, FILE_STEP) == 0)
        fsync(directory);
}

void undo_step_erase(const char *path)
{
    scoped_free char *record = path_join(path, FILE_STEP);
    struct error left_for_collection;
    unlink(record);
    files_remove_tree(path, &left_for_collection);
}

bool undo_step_open(struct undo_step *step, const struct runtime *runtime, const char *name,
                    int lock, struct error *error)
{
    scoped_free char *path = store_path(runtime, SHELF_UNDO, name);
    scoped_free char *record = path_join(path, FILE_STEP);
    if (lock && !entry_lock(&step->entry, path, lock, error))
        return false;
    if (!lock)
        step->entry.path = text_copy(path);
    scoped_json json_t *object = document_read(record, FORMAT, error);
    if (!object) {
        error->code = files_exist(record) ? 0 : ENOENT;
        return false;
    }
    step->name = document_get_text(object, "name");
    step->identifier = document_get_text(object, "id");
    step->workspace = document_get_text(object, "workspace");
    step->typed_in = document_get_text(object, "typed_in");
    step->group = document_get_text(object, "group");
    step->has_work = document_get_flag(object, "has_work");
    step->was_running = document_get_flag(object, "was_running");
    step->details = json_incref(json_object_get(object, "details"));
    const char *kind = document_get_string(object, "kind");
    for (step->kind = 0; step->kind < ARRAY_LENGTH(kind_names); step->kind++) {
        if (text_equal(kind, kind_names[step->kind]) && step->name && step->identifier)
            return true;
    }
    return failure(error, "%s is damaged; delete its directory", record);
}

bool undo_step_open_record(const struct undo_step *step, struct runtime *runtime,
                           struct sandbox *sandbox, struct error *error)
{
    sandbox->runtime = runtime;
    sandbox->entry.path = text_copy(step->entry.path);
    return record_read(sandbox, error);
}

bool undo_step_open_roots(const struct undo_step *step, struct base *own, struct roots *after,
                          struct error *error)
{
    return base_attach(own, &step->entry, error) &&
           roots_read(own->packs, FILE_BASE, &own->roots, error) &&
           roots_read(own->packs, FILE_AFTER, after, error);
}

/* Its packs are the sandbox's, and hold what was not applied too. */
static bool keep_only_applied(const struct undo_step *step, struct error *error)
{
    scoped_base struct base own = BASE_CLOSED;
    scoped_pack_holdings struct pack_holdings holdings = {0};
    struct roots old;
    if (!undo_step_open_roots(step, &own, &old, error))
        return false;
    struct roots before = {.base = own.roots.base, .host = own.roots.host};
    struct roots after = {.base = old.base, .host = old.host};
    if (!pack_reduce(own.packer, own.packs, &before.base, &after.base, error) ||
        !pack_copy_tree(own.packer, own.packs, NULL, NULL, &before.host, error) ||
        !pack_copy_tree(own.packer, own.packs, NULL, NULL, &after.host, error) ||
        !undo_step_keep_roots(&own, &before, &after, error))
        return false;
    const struct item *trees[] = {&before.base, &before.host, &after.base, &after.host};
    for (size_t index = 0; index < ARRAY_LENGTH(trees); index++) {
        if (!pack_holdings_add(&holdings, own.packs, trees[index], error))
            return false;
    }
    pack_holdings_prune(&holdings, own.packs);
    return true;
}

bool undo_steps_purge(struct runtime *runtime, const char *identifier)
{
    scoped_text_list struct text_list names = {0};
    struct error error;
    bool any = false;
    undo_steps_list(runtime, &names, &error);
    for (size_t index = 0; index < names.count; index++) {
        scoped_undo_step struct undo_step step = UNDO_STEP_CLOSED;
        /* Whoever holds one may be waiting for the sandbox's lock. */
        if (!text_equal(undo_step_owner(names.items[index]), identifier) ||
            !undo_step_open(&step, runtime, names.items[index], LOCK_EX | LOCK_NB, &error))
            continue;
        any = true;
        if (step.kind == UNDO_APPLY && !keep_only_applied(&step, &error))
            runtime_notify(runtime,
                           "what undoes an apply of %s still holds its other changes, until "
                           "`cordon gc --purge`: %s",
                           step.name, error.message);
        if (step.kind != UNDO_APPLY && step.kind != UNDO_COMMITS && step.kind != UNDO_REMAINS)
            undo_step_erase(step.entry.path);
    }
    return any;
}

bool undo_steps_purge_removed(struct runtime *runtime, const char *name)
{
    scoped_text_list struct text_list names = {0};
    struct error error;
    undo_steps_list(runtime, &names, &error);
    for (size_t index = names.count; index-- > 0;) {
        scoped_undo_step struct undo_step step = UNDO_STEP_CLOSED;
        if (!undo_step_open(&step, runtime, names.items[index], 0, &error) ||
            !text_equal(step.name, name))
            continue;
        /* A machine that an undo displaced shares its identifier with one that lives on. */
        scoped_free char *holder = sandbox_find_name(runtime, step.identifier, NULL);
        if (!holder) {
            sandbox_erase_history(runtime, step.identifier);
            return undo_steps_purge(runtime, step.identifier);
        }
        undo_step_close(&step);
        if (!undo_step_open(&step, runtime, names.items[index], LOCK_EX, &error) ||
            step.kind != UNDO_REMOVAL)
            return false;
        undo_step_erase(step.entry.path);
        return true;
    }
    return false;
}
