/* The commands that make, change and remove long-lived sandboxes. */

#include <string.h>

#include "vmm/base/document.h"
#include "vmm/front/arguments/output.h"
#include "vmm/front/cli/commands.h"

/* Each name at once, so that a later failure leaves the caller knowing what exists. */
static void announce(void *descriptions, struct sandbox *sandbox)
{
    if (descriptions) {
        json_array_append_new(descriptions, sandbox_describe(sandbox));
    } else {
        puts(sandbox_name(sandbox));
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

int command_fork(struct invocation *invocation, struct error *error)
{
    scoped_json json_t *created = prepare_announcements(invocation);
    uint64_t pause = 0;
    bool done = cordon_fork(&invocation->runtime, invocation->operands.items[0],
                            &invocation->request, &pause, error);
    if (created) {
        scoped_json json_t *report =
            json_pack("{sf sO}", "pause_ms", (double)pause / 1e6, "sandboxes", created);
        output_json(report);
    }
    return done ? 0 : -1;
}

int command_pause(struct invocation *invocation, struct error *error)
{
    return cordon_pause(&invocation->runtime, invocation->operands.items[0], error) ? 0 : -1;
}

int command_resume(struct invocation *invocation, struct error *error)
{
    const struct resumption resumption = {invocation->request.workspace,
                                          invocation->expiry_milliseconds, invocation->last_saved,
                                          invocation->request.cold};
    return cordon_resume(&invocation->runtime, invocation->operands.items[0], &resumption, error)
               ? 0
               : -1;
}

int command_rollback(struct invocation *invocation, struct error *error)
{
    char *const *operands = invocation->operands.items;
    const char *checkpoint;
    scoped_free char *name = checkpoint_split(operands[0], &checkpoint);
    if ((invocation->operands.count == 2) == (checkpoint != NULL))
        return output_misuse("name one snapshot or checkpoint, as in `cordon rollback SANDBOX @3`");
    const char *target = checkpoint ?: operands[1];
    if (text_starts_with(target, name) && target[strlen(name)] == '@')
        target += strlen(name);
    bool done =
        cordon_rollback(&invocation->runtime, name, target, invocation->request.share_workspace,
                        invocation->request.cold, error);
    return done ? 0 : -1;
}

int command_discard(struct invocation *invocation, struct error *error)
{
    const char *name = invocation->operands.items[0];
    return cordon_discard(&invocation->runtime, name, invocation->purge, error) ? 0 : -1;
}

int command_remove(struct invocation *invocation, __attribute__((unused)) struct error *error)
{
    const struct removal removal = {invocation->force, invocation->purge, invocation->tree};
    return cordon_remove(&invocation->runtime, &invocation->operands, &removal) ? 0 : EXIT_FAILED;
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
    printf("removed %zu sandboxes, %zu steps of undo, %zu checkpoints, %zu unfinished directories, "
           "%zu templates and "
           "%zu unused files\n",
           collected->sandboxes.count, collected->steps, collected->checkpoints,
           collected->leftovers, collected->templates, collected->objects);
}

int command_collect(struct invocation *invocation, struct error *error)
{
    scoped_collected struct collected collected = {0};
    unsigned flags =
        (invocation->templates ? COLLECT_TEMPLATES : 0) | (invocation->purge ? COLLECT_STEPS : 0);
    if (!collection_run(&invocation->runtime, flags, &collected, error))
        return -1;
    scoped_json json_t *report =
        json_pack("{so so si si si si si}", "sandboxes", document_text_list(&collected.sandboxes),
                  "kept", document_text_list(&collected.kept), "steps", (int)collected.steps,
                  "checkpoints", (int)collected.checkpoints, "leftovers", (int)collected.leftovers,
                  "templates", (int)collected.templates, "objects", (int)collected.objects);
    if (invocation->json)
        output_json(report);
    else
        print_collected(&collected);
    return 0;
}
