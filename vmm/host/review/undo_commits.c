/* Taking back `apply --git-branch`. */
#include "vmm/base/document.h"
#include "vmm/host/life/undo_budget.h"
#include "vmm/host/review/undo.h"

void undo_commits_note(const struct sandbox *sandbox, const struct git_import *import)
{
    scoped_undo_step struct undo_step step = UNDO_STEP_CLOSED;
    scoped_free char *branch = path_printable(import->branch);
    struct error error;
    if (text_equal(import->tip.text, import->previous.text))
        return;
    undo_step_describe(&step, UNDO_COMMITS, sandbox);
    step.details = json_pack("{so ss ss}", "branch", document_text(import->branch), "tip",
                             import->tip.text, "previous", import->previous.text);
    if (!undo_step_stage(&step, sandbox, NULL, &error) ||
        !undo_step_publish(&step, sandbox->runtime, false, &error))
        runtime_notify(sandbox->runtime, "`cordon undo` will pass this apply over: %s",
                       error.message);
    else if (import->previous.text[0])
        runtime_notify(sandbox->runtime,
                       "the apply moved %s from %.12s; `cordon undo` takes it back", branch,
                       import->previous.text);
    undo_budget_enforce(sandbox->runtime);
}

bool undo_commits(const struct undo_step *step, struct undone *undone, struct error *error)
{
    scoped_free char *branch = document_get_text(step->details, "branch");
    scoped_free char *tip = document_get_text(step->details, "tip");
    scoped_free char *previous = document_get_text(step->details, "previous");
    bool moved = false;
    if (!branch || !tip || !previous || !step->workspace)
        return failure(error, "%s is damaged; delete it", step->entry.path);
    if (!files_exist(step->workspace))
        return failure(error, "%s has gone; move the project back first", step->workspace);
    if (!git_import_undo(step->workspace, branch, tip, previous, &moved, error))
        return false;
    undo_step_erase(step->entry.path);

    scoped_free char *name = path_printable(branch);
    if (moved)
        text_list_add(&undone->left_alone, branch);
    undone->summary =
        moved ? text_format("left the branch %s alone, as it has changed since the apply", name)
              : text_format("%s the branch %s%s; its commits stay as refs/cordon/%s",
                            *previous ? "moved" : "deleted", name, *previous ? " back" : "", tip);
    return true;
}
