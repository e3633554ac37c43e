/* The commands that make, change and remove long-lived sandboxes. */

#include "vmm/cli/commands.h"
#include "vmm/cli/output.h"
#include "vmm/cli/reviewer.h"
#include "vmm/sandbox/branch.h"
#include "vmm/sandbox/collection.h"
#include "vmm/sandbox/document.h"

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
    bool done = open_to_change(invocation, &sandbox, error) &&
                (!moved_to || branch_relocate(&sandbox, moved_to, error)) &&
                (!lifetime || sandbox_set_lifetime(&sandbox, lifetime, error)) &&
                sandbox_resume(&sandbox, invocation->last_saved, error);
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
    return open_to_change(invocation, &sandbox, error) && branch_discard(&sandbox, error) ? 0 : -1;
}

int command_remove(struct invocation *invocation, struct error *error)
{
    struct runtime *runtime = &invocation->runtime;
    scoped_text_list struct text_list names = {0};
    for (size_t index = 0; index < invocation->operands.count; index++) {
        const char *name = invocation->operands.items[index];
        if (!text_list_contains(&names, name))
            text_list_add(&names, name);
        if (invocation->tree && !sandbox_list_forks(runtime, name, &names, error))
            return -1;
    }
    int status = 0;
    for (size_t index = 0; index < names.count; index++) {
        if ((invocation->force || reviewer_check_applied(runtime, names.items[index], error)) &&
            sandbox_remove_named(runtime, names.items[index], invocation->force, error))
            continue;
        output_notice(error->message);
        status = EXIT_FAILED;
    }
    return status;
}

int command_collect(struct invocation *invocation, struct error *error)
{
    struct collected collected = {0};
    bool done = collection_run(&invocation->runtime, invocation->templates, &collected, error);
    scoped_text_list struct text_list sandboxes = collected.sandboxes;
    if (!done)
        return -1;
    if (invocation->json) {
        scoped_json json_t *report =
            json_pack("{so si si si}", "sandboxes", document_text_list(&sandboxes), "leftovers",
                      (int)collected.leftovers, "templates", (int)collected.templates, "objects",
                      (int)collected.objects);
        output_json(report);
    } else {
        printf("removed %zu sandboxes, %zu unfinished directories, %zu templates and %zu unused "
               "files\n",
               sandboxes.count, collected.leftovers, collected.templates, collected.objects);
    }
    return 0;
}
