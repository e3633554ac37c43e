/* The sandboxes that one `rm --tree` removes, so that a later command can finish it after a kill.
 */
#pragma once

#include "vmm/host/store/store.h"

#define SHELF_REMOVING "removing"

/* Publishes the closed `journal`, locked. `identifiers` are those of sandboxes with a FILE_STEP. */
bool removal_journal_begin(struct entry *journal, const struct runtime *runtime,
                           const struct text_list *identifiers, struct error *error);
/* Deletes it, whatever became of the removal. */
void removal_journal_end(struct entry *journal);

/* Finishes every removal whose command has died, and says so. */
void removal_journal_recover(struct runtime *runtime);
