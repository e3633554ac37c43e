/* The commands that make, change and remove long-lived sandboxes. */

#include <sys/resource.h>

#include "vmm/base/document.h"
#include "vmm/front/arguments/output.h"
#include "vmm/front/cli/commands.h"
#include "vmm/front/cli/reviewer.h"
#include "vmm/host/branch/branch.h"
#include "vmm/host/life/collection.h"
#include "vmm/host/life/create.h"
#include "vmm/host/life/discard.h"
#include "vmm/host/life/lifetime.h"
#include "vmm/host/life/removal.h"
#include "vmm/host/life/rollback.h"
#include "vmm/host/saves/saving.h"

/* Each name at once, so that a later failure leaves the caller knowing what exists. */
static void announce(void *descriptions, struct sandbox *sandbox)
{
    if (descriptions) {
        json_array_append_new(descriptions, sandbox_describe(sandbox));
    } else {
        puts(sandbox->name);
        fflush(stdout);
    }
}

static json_t *prepare_announcements(struct invocation *invocation)
{
    invocation->request.created = announce;
    invocation->request.context = invocation->json ? json_array() : NULL;
    return invocation->request.context;
}

int command_create(struct invocation *invocation, struct error *error)
{
    struct runtime *runtime = &invocation->runtime;
    scoped_json json_t *created = prepare_announcements(invocation);
    invocation->request.pull_image = true;
    bool done = invocation->from
                    ? sandbox_create_from(runtime, invocation->from, &invocation->request, error)
                    : sandbox_create(runtime, &invocation->request, error);
    if (created)
        output_json(created);
    return done ? 0 : -1;
}

static bool open_to_change(struct invocation *invocation, struct sandbox *sandbox,
                           struct error *error)
{
    return sandbox_open(sandbox, &invocation->runtime, invocation->operands.items[0],
                        SANDBOX_CHANGE, error);
}

int command_fork(struct invocation *invocation, struct error *error)
{
    scoped_sandbox struct sandbox parent = SANDBOX_CLOSED;
    scoped_json json_t *created = prepare_announcements(invocation);
    uint64_t pause = 0;
    bool done = open_to_change(invocation, &parent, error) &&
                sandbox_fork(&parent, &invocation->request, &pause, error);
    if (created) {
        scoped_json json_t *report =
            json_pack("{sf sO}", "pause_ms", (double)pause / 1e6, "sandboxes", created);
        output_json(report);
    }
    return done ? 0 : -1;
}

int command_pause(struct invocation *invocation, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    return open_to_change(invocation, &sandbox, error) && sandbox_pause(&sandbox, error) ? 0 : -1;
}

int command_resume(struct invocation *invocation, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    const char *moved_to = invocation->request.specification.workspace;
    uint64_t lifetime = invocation->request.lifetime_milliseconds;
    if (!open_to_change(invocation, &sandbox, error) ||
        (moved_to && !branch_relocate(&sandbox, moved_to, error)))
        return -1;
    /* One that is running needs only its new time, however soon that ends. */
    bool runs = !sandbox_has_expired(&sandbox) && sandbox_state(&sandbox) == SANDBOX_RUNNING;
    bool done = (!lifetime || sandbox_set_lifetime(&sandbox, lifetime, error)) &&
                (runs || sandbox_resume(&sandbox, invocation->last_saved, error));
    return done ? 0 : -1;
}

int command_rollback(struct invocation *invocation, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    bool done = open_to_change(invocation, &sandbox, error) &&
                sandbox_rollback(&sandbox, invocation->operands.items[1],
                                 invocation->request.share_workspace, error);
    return done ? 0 : -1;
}

int command_discard(struct invocation *invocation, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    return open_to_change(invocation, &sandbox, error) &&
                   branch_discard(&sandbox, invocation->purge, error)
               ? 0
               : -1;
}

static bool remove_together(struct invocation *invocation, const struct text_list *names,
                            const char *group, struct error *error)
{
    const struct removal removal = {invocation->force, invocation->purge, group};
    for (size_t index = 0; !removal.force && !removal.purge && index < names->count; index++) {
        if (!reviewer_check_applied(&invocation->runtime, names->items[index], error))
            return names->count > 1 && failure_within(error, "nothing was removed");
    }
    return removal_run(&invocation->runtime, names, &removal, error);
}

/* Each sandbox of a tree is locked by a descriptor. */
static void allow_many_files(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

int command_remove(struct invocation *invocation, struct error *error)
{
    scoped_free char *group = store_invent_identifier();
    scoped_text_list struct text_list names = {0};
    text_list_extend_missing(&names, &invocation->operands);
    for (size_t index = 0; invocation->tree && index < invocation->operands.count; index++) {
        if (!sandbox_list_forks(&invocation->runtime, invocation->operands.items[index], &names,
                                error))
            return -1;
    }
    if (invocation->tree) {
        allow_many_files();
        return remove_together(invocation, &names, group, error) ? 0 : -1;
    }
    int status = 0;
    for (size_t index = 0; index < names.count; index++) {
        if (remove_together(invocation, &(struct text_list){names.items + index, 1}, group, error))
            continue;
        output_notice(error->message);
        status = EXIT_FAILED;
    }
    return status;
}

static void print_collected(const struct collected *collected)
{
    for (size_t index = 0; index < collected->sandboxes.count; index++) {
        const char *name = collected->sandboxes.items[index];
        printf("removed %s", name);
        if (text_list_contains(&collected->undoable, name))
            printf(", whose changes git ignores or you have too; `cordon undo %s` brings them back",
                   name);
        putchar('\n');
    }
    for (size_t index = 0; index < collected->kept.count; index++)
        printf("kept %s, whose changes were not applied; see `cordon diff %s`\n",
               collected->kept.items[index], collected->kept.items[index]);
    printf(
        "removed %zu sandboxes, %zu steps of undo, %zu unfinished directories, %zu templates and "
        "%zu unused files\n",
        collected->sandboxes.count, collected->steps, collected->leftovers, collected->templates,
        collected->objects);
}

int command_collect(struct invocation *invocation, struct error *error)
{
    scoped_collected struct collected collected = {0};
    unsigned flags =
        (invocation->templates ? COLLECT_TEMPLATES : 0) | (invocation->purge ? COLLECT_STEPS : 0);
    if (!collection_run(&invocation->runtime, flags, &collected, error))
        return -1;
    scoped_json json_t *report =
        json_pack("{so so si si si si}", "sandboxes", document_text_list(&collected.sandboxes),
                  "kept", document_text_list(&collected.kept), "steps", (int)collected.steps,
                  "leftovers", (int)collected.leftovers, "templates", (int)collected.templates,
                  "objects", (int)collected.objects);
    if (invocation->json)
        output_json(report);
    else
        print_collected(&collected);
    return 0;
}
