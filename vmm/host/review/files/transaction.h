/* Writes the selected changes to the workspace: all of them, or none. */
#pragma once

#include "vmm/host/review/files/comparison.h"

/*
 * Locks `directory`, which holds the journal, until the result is closed. So applies take turns,
 * and a journal found under the lock is a dead one. Without `wait`, a lock held elsewhere has the
 * code EWOULDBLOCK.
 */
int transaction_lock(const char *directory, bool wait, struct error *error);

/*
 * The functions below need that lock. The journal of an apply that was finished stays until
 * transaction_forget, so that a caller who is killed before it has taken note gets another chance.
 */

/* The selection must have been checked, and any earlier journal recovered. */
bool transaction_apply(const char *directory, const char *owner,
                       const struct destination *destination, const struct comparison *comparison,
                       struct error *error);

struct recovery {
    char *workspace; /* NULL if there was nothing to recover */
    char *owner;
    bool finished;         /* rather than undone */
    struct text_list kept; /* paths left alone, because the user has changed them since */
};

bool transaction_recover(const char *directory, struct recovery *recovery, struct error *error);
void recovery_clear(struct recovery *recovery);

bool transaction_forget(const char *directory, struct error *error);
