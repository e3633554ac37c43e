/*
 * A fork starts with its parent's unapplied changes, so applying the fork applies those too. The
 * bases of the parent and of its other forks then take them, as the fork's own base does.
 *
 * Forking reads no files, so what was inherited is found afterwards: it is whatever the parent has
 * not touched since the fork, or has exactly as it was applied.
 */
#pragma once

#include "vmm/host/sandbox/undo_steps.h"

/*
 * After the apply that `step` takes back. It locks each relative in turn, so `fork` must be
 * unlocked. A relative that cannot be told stays as it was, and the user hears of that.
 */
void relatives_note_apply(const struct sandbox *fork, const struct undo_step *step);

/* Before that step is undone, and with no sandbox locked: the changes are theirs again. */
bool relatives_note_undo(struct runtime *runtime, const struct undo_step *step,
                         struct error *error);
