/* Keeping the steps of undo_steps.h within their time and their room. */
#pragma once

#include "vmm/host/store/runtime.h"

/* After a new step. While there are many, it does its work only now and then. */
void undo_budget_enforce(struct runtime *runtime);

/* For a collection: also deletes what a kill left; with `all`, every step. Returns how many went.
 */
size_t undo_budget_collect(struct runtime *runtime, bool all);
