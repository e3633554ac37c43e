/* Named snapshots. Each is a directory that holds, by hard links, everything it needs. */
#pragma once

#include "vmm/host/interface/snapshots.h"
#include "vmm/host/sandbox/sandbox.h"

#define FILE_MANIFEST "snapshot.json"
#define FILE_ORIGIN "registry.json"

enum {
    SNAPSHOT_ORIGIN_FORMAT = 1
};

/* A checkpoint is opened as one that has no `identifier` and no `files`. */
struct snapshot {
    struct entry entry;
    char *name;
    char *identifier;
    char *sandbox; /* the name of the one it was taken from */
    /* The identifiers of earlier snapshots in its history, oldest first. Some may be gone. */
    struct text_list lineage;
    char *previous; /* of a checkpoint: the name of the last of those, or NULL */
    int64_t created;
    int64_t saved_at; /* of a checkpoint: the same, in milliseconds */
    bool is_flushed;  /* its disks are whole without its memory */
    struct specification specification;
    json_t *files; /* by name: "checksum", "bytes" of content, and what stat said */
};

#define SNAPSHOT_CLOSED ((struct snapshot){.entry.lock = -1})
void snapshot_close(struct snapshot *snapshot);
#define scoped_snapshot __attribute__((cleanup(snapshot_close)))

/* Locks it against removal. If there is no such snapshot the error's code is ENOENT. */
bool snapshot_open(struct snapshot *snapshot, const struct runtime *runtime, const char *name,
                   struct error *error);

/*
 * Needs SANDBOX_CHANGE. Of its open `checkpoint`, or with NULL of its present state. With no
 * `name`, one is made up. It is on the device when this returns.
 */
bool snapshot_create(struct snapshot *snapshot, struct sandbox *sandbox,
                     const struct snapshot *checkpoint, const char *name, struct error *error);

/* Restores the sandbox's checkpoint in a closed `helper`, whose commands never run again. */
bool snapshot_start_frozen(struct sandbox *helper, const struct snapshot *checkpoint,
                           const struct sandbox *sandbox, struct error *error);

/*
 * A checkpoint's last writes are only in its memory. This has a frozen clone flush them, and gives
 * `target`, which has that machine, the disk layers that result. They are of a later generation
 * than the memory, so only a boot uses them. If that cannot be done here, the user is told, and
 * `is_flushed` becomes false.
 */
bool snapshot_flush_checkpoint(const struct entry *target, const struct snapshot *checkpoint,
                               const struct sandbox *sandbox, bool *is_flushed,
                               struct error *error);

enum verification {
    VERIFY_CHANGED, /* checksum the files whose size or time is not as recorded */
    VERIFY_ALL,
};

bool snapshot_verify(const struct snapshot *snapshot, enum verification verification,
                     struct error *error);

/* Gives a sandbox that is to be restored from it the snapshot's shape, branch and history. */
void snapshot_adopt(const struct snapshot *snapshot, struct sandbox *sandbox);

/* Writes one compressed stream that holds the snapshot with its kernel, image and any
 * frozen project. */
bool snapshot_export(const struct snapshot *snapshot, const struct runtime *runtime, int output,
                     struct error *error);

/* Says what a snapshot gives away once it leaves this machine. `audience` follows "whoever". */
void snapshot_warn_of_exposure(const struct snapshot *snapshot, const struct runtime *runtime,
                               const char *audience);

/* Reads such a stream, which is untrusted. With no `name`, it keeps the one it had. */
bool snapshot_import(struct snapshot *snapshot, const struct runtime *runtime, int input,
                     const char *name, struct error *error);

/* Checks the spelling of HOST/REPOSITORY[:TAG][@DIGEST], which must name its registry. */
bool snapshot_check_reference(const char *reference, struct error *error);

/*
 * What is recorded of its last push or pull, or NULL:
 * {"reference", "digest", "parts": {NAME: {"digest", "size"}}}
 */
json_t *snapshot_read_origin(const struct snapshot *snapshot);
