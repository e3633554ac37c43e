/*
 * What `diff` last showed of a branch: the changeset, and which of its paths were in plain view.
 * `directory` is the sandbox's FILE_REVIEW, and is used only under the sandbox's lock.
 */
#pragma once

#include "vmm/review/comparison.h"

/* A new, empty file for a changeset, in place of the previous one that was not kept. */
int shown_open_spool(const char *directory, struct error *error);
void shown_drop_spool(const char *directory);

/* Keeps the spool, whose comparison this is. */
bool shown_keep(const char *directory, const struct comparison *comparison, struct error *error);

/* Leaves `changeset` without a mapping if nothing has been shown. */
bool shown_load(const char *directory, struct changeset *changeset, struct error *error);

/*
 * Ignore rules may have changed since, perhaps by a partial apply. Makes ordinary again what was
 * ordinary then, and adds to `unseen`, in order, what is ordinary only now.
 */
bool shown_restore_classes(const char *directory, struct comparison *comparison,
                           struct text_list *unseen, struct error *error);
