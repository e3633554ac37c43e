/* The tool that merges the user's changes into a branch. */
#include <string.h>

#include "vmm/base/document.h"
#include "vmm/base/path.h"
#include "vmm/front/mcp/tool.h"

enum {
    CHANGES_SHOWN = 200
};

/* Conflicts first, so that a long list loses none of them. */
static json_t *pick_changes(json_t *changes, size_t *conflicts)
{
    json_t *picked = json_array();
    for (int conflicting = 1; conflicting >= 0; conflicting--) {
        document_each (change, changes) {
            if (document_get_flag(change, "conflict") != conflicting)
                continue;
            *conflicts += conflicting;
            if (json_array_size(picked) < CHANGES_SHOWN)
                json_array_append(picked, change);
        }
    }
    return picked;
}

static json_t *print_changes(json_t *changes)
{
    scoped_free char *lines = NULL;
    document_each (change, changes) {
        scoped_free char *path = path_printable(document_get_string(change, "path"));
        text_append(&lines, "%s | %s%s\n", path, document_get_string(change, "status"),
                    document_get_flag(change, "markers") ? ", conflict: resolve the markers in it"
                    : document_get_flag(change, "conflict")
                        ? ", conflict: the sandbox keeps its own version"
                        : "");
    }
    return json_string(lines ?: "");
}

static void report(struct answer *answer, json_t *result)
{
    json_t *changes = json_object_get(result, "changes");
    size_t conflicts = 0, count = json_array_size(changes);
    json_t *picked = pick_changes(changes, &conflicts);
    answer->body = print_changes(picked);
    answer_set(answer, "changes", picked);
    answer_set(answer, "conflicts", json_integer((json_int_t)conflicts));
    if (count == 0)
        answer_note(answer, "the host has no changes to files that the sandbox lacks");
    if (count > CHANGES_SHOWN)
        answer_note(answer, "and %zu more changes", count - CHANGES_SHOWN);
    if (conflicts > 0)
        answer_note(answer, "the user cannot apply a file until its conflict is resolved");
    if (document_get_flag(result, "own_git_work"))
        answer_note(answer, "the sandbox has commits or staged changes, so its git stays where it "
                            "is; the user's branches are there as host/NAME");
}

/* What the user was shown goes through the same merge, and so stays what an apply must match. */
static bool run_sync(struct use *use, struct error *error)
{
    scoped_handle struct sandbox *sandbox = use_open_sandbox(use, error);
    if (!sandbox || !session_check_unpaused(sandbox, error))
        return false;
    scoped_json json_t *result =
        review_sync(use->runtime, &(struct review_request){.name = sandbox_name(sandbox)}, error);
    if (result)
        report(&use->answer, result);
    return result != NULL;
}

// clang-format off
const struct tool tool_sync = {
    .name = "sync",
    .description =
        "Merge what the user has since changed in their project into the sandbox's /workspace. "
        "Where both changed the same lines, the file gets conflict markers for you to resolve. "
        "It changes nothing of the user's.",
    .destructive = true,
    .parameters = {PARAMETER_SANDBOX},
    .run = run_sync,
};
// clang-format on
