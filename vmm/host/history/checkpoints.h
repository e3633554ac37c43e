/*
 * A sandbox's checkpoints, in SHELF_HISTORY under its identifier, where they outlast rollbacks and
 * removals that can be undone. Each is a directory of hard links like a snapshot's, but nothing in
 * it is summed, and it reaches the device only after it has been published.
 */
#pragma once

#include "vmm/host/saves/snapshots.h"

/* Under this name it is on the device. Under the second it counts only until the host restarts. */
#define FILE_CHECKPOINT "checkpoint.json"
#define FILE_CHECKPOINT_PENDING "checkpoint.pending"
/* Empty. Nothing has followed the checkpoint, and its branch held changes. */
#define FILE_TIP "tip"
/* A base (base.h) whose guest's tree has been read. See checkpoint_edits.h. */
#define DIRECTORY_EDITS "edits"

enum {
    CHECKPOINT_FORMAT = 1
};

/* @3 is the state after command 3, and @3.1 is the first that was saved while that ran. */
struct checkpoint_name {
    uint32_t command, part;
};

struct checkpoint_text {
    char text[24];
};

/* With the @, which is also the name of its directory. */
struct checkpoint_text checkpoint_name_format(struct checkpoint_name name);
bool checkpoint_name_parse(const char *text, struct checkpoint_name *name);
/* In the order of their commands, and then of time. For qsort. */
int checkpoint_name_compare(const void *first, const void *second);

/* The directory of a sandbox's history, or with a `name` that of a file in it. Allocated. */
char *checkpoints_path(const struct runtime *runtime, const char *identifier, const char *name);

/* Sorted and allocated. Some may not count. */
struct checkpoint_name *checkpoints_list(const struct runtime *runtime, const char *identifier,
                                         size_t *count);

/* Gives the next command its number, which no other will get. 0 on failure. Needs either lock. */
uint32_t checkpoints_count_command(const struct sandbox *sandbox, struct error *error);
/* Puts that count on the device. */
bool checkpoints_flush_count(const struct runtime *runtime, const char *identifier,
                             struct error *error);

/* The bytes that thinning has left as edits. */
void checkpoints_count_edits(const struct sandbox *sandbox, uint64_t bytes);
uint64_t checkpoints_measure_edits(const struct sandbox *sandbox);

/* Whether the directory holds a checkpoint that has reached the device. */
bool checkpoint_is_flushed(const char *directory);
/* Its record. NULL if it is gone, or if the host went down before it had reached the device. */
json_t *checkpoint_read(const char *directory);
/* False once only its edits are left. */
bool checkpoint_has_machine(const char *directory);

/*
 * Opens one of the sandbox's as a snapshot without a manifest, and locks it against thinning. If
 * there is none of that name the code is ENOENT. Only the second insists on its machine.
 */
bool checkpoint_find(struct snapshot *checkpoint, const struct sandbox *sandbox, const char *name,
                     struct error *error);
bool checkpoint_open(struct snapshot *checkpoint, const struct sandbox *sandbox, const char *name,
                     struct error *error);

/* As snapshot_create, of the checkpoint of that name, or with NULL of the present state. */
bool checkpoint_make_snapshot(struct snapshot *snapshot, struct sandbox *sandbox,
                              const char *checkpoint, const char *name, struct error *error);

/*
 * The checkpoint that the sandbox's machine last took or came from. It is noted in the machine's
 * own directory, so an undo brings it back. Allocated, or NULL.
 */
char *checkpoint_read_head(const struct sandbox *sandbox);
bool checkpoint_write_head(const struct sandbox *sandbox, const char *name, struct error *error);

/*
 * For a stopped sandbox, with SANDBOX_CHANGE. If its last save is a checkpoint that has reached the
 * device, ends the doubt (unflushed.h) that would refuse that save once the host has restarted.
 */
void checkpoint_vouch_for_last_save(const struct sandbox *sandbox);

/* Deletes one unless it is in use. It needs no room on the disk. */
bool checkpoint_erase(const char *directory);
/* Deletes all of a sandbox's, and returns how many there were. Its commands keep their numbers. */
size_t checkpoints_purge(const struct runtime *runtime, const char *identifier);
