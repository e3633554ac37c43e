/*
 * Whether git tracks a credential, in a way that no guest can bring about.
 *
 * A file that is just what the index says is tracked: nobody can write the hash of contents that
 * they have not seen. An edited one is tracked only on the word of an index that no guest could
 * write. So before a guest first gets to write to a directory, a ledger notes which credentials are
 * tracked there. From then on that list only shrinks.
 */
#pragma once

#include "vmm/shared/paths/classifier.h"

/* The credentials of a directory, as those who can read all of the host see them. */
struct tracking;

/* `directory` is canonical. `ledgers` is where those are kept, or NULL. Reads no file yet. */
struct tracking *tracking_open(const char *directory, const struct text_list *reveal,
                               const char *ledgers, struct error *error);
void tracking_destroy(struct tracking *tracking);
DEFINE_CLEANUP(tracking)

/* Borrowed. */
struct classifier *tracking_classifier(struct tracking *tracking);

/* Adds what a file server, which sees only the directory, must be told is tracked. */
void tracking_list(struct tracking *tracking, struct text_list *paths);

/* To be called before a guest can write to the directory, or its commits are brought there. */
bool tracking_distrust(struct tracking *tracking, struct error *error);

/* What the index has for a file that is CREDENTIAL_DOUBTED. The guest's git has that anyway. */
bool tracking_load_staged(struct tracking *tracking, const char *path,
                          struct wire_writer *contents);
