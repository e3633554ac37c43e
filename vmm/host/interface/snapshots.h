/* Named snapshots, and checkpoints. If there is none of the name, the code of an error is ENOENT.
 */
#pragma once

#include "vmm/host/interface/runtime.h"

/* A sandbox's checkpoints: an array, as `history --json` shows it. Says what they cannot do. */
json_t *cordon_history(struct runtime *runtime, const char *name, struct error *error);

/* The NAME of NAME or NAME@K, allocated. `checkpoint` is lent the @K, or becomes NULL. */
char *checkpoint_split(const char *reference, const char **checkpoint);
/* The reverse. Whatever `checkpoint` holds, the result names no other sandbox. */
char *checkpoint_join(const char *name, const char *checkpoint);

/*
 * Returns its name, allocated, which is made up if `snapshot` is NULL. It is then on the device.
 * `name` may be NAME@K.
 */
char *cordon_snapshot(struct runtime *runtime, const char *name, const char *snapshot,
                      struct error *error);

/* An array, oldest first, as `snapshot ls --json` shows it. */
json_t *snapshot_describe_all(const struct runtime *runtime, struct error *error);

bool snapshot_remove(const struct runtime *runtime, const char *name, struct error *error);

/* Writes one compressed stream with all that the snapshot needs, and says what that gives away. */
bool cordon_export(struct runtime *runtime, const char *snapshot, int output, struct error *error);

/* Reads such a stream, which is untrusted. Returns the name as above: by default, the one it had.
 */
char *cordon_import(struct runtime *runtime, int input, const char *snapshot, struct error *error);
