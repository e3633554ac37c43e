/* What became of a step that was taken back. */
#include "vmm/host/life/kept.h"
#include "vmm/host/review/undo.h"

void undone_clear(struct undone *undone)
{
    text_list_clear(&undone->sandboxes);
    text_list_clear(&undone->left_alone);
    free_pointer(&undone->aside);
    free_pointer(&undone->summary);
}

bool undo_keep_aside(const struct undo_step *step, struct runtime *runtime, struct packs *packs,
                     const struct roots *roots, struct undone *undone, struct error *error)
{
    scoped_sandbox struct sandbox model = SANDBOX_CLOSED;
    scoped_sandbox struct sandbox kept = SANDBOX_CLOSED;
    if (!undo_step_open_record(step, runtime, &model, error) ||
        !kept_publish(&kept, &model, undone->name_for_aside, packs, roots, error))
        return false;
    undone->aside = text_copy(kept.name);
    return true;
}
