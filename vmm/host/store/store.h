/*
 * The state directory. With no daemon, its rules keep concurrent and dying commands safe:
 *
 * - A sandbox, snapshot or template is one directory, and is used only under that directory's
 *   flock: shared to read it, exclusive to change it.
 * - It is built in staging/ and renamed into place, and removed by renaming it back. So it
 *   appears whole or not at all, and whatever is unlocked in staging/ is rubbish.
 * - Large files are immutable and shared by hard links, so removing one holder breaks no other.
 */
#pragma once

#include <stdint.h>

#include "vmm/base/cleanup.h"
#include "vmm/host/store/runtime.h"

#define SHELF_SANDBOXES "sandboxes"
#define SHELF_SNAPSHOTS "snapshots"
#define SHELF_TEMPLATES "templates"
#define SHELF_OBJECTS "objects"
#define SHELF_FROZEN "frozen"
#define SHELF_STAGING "staging"

/* A directory in the store, and our lock on it. */
struct entry {
    char *path;
    int lock;
    bool staged; /* then releasing it deletes it */
};

#define ENTRY_EMPTY ((struct entry){.lock = -1})
void entry_release(struct entry *entry);
#define scoped_entry __attribute__((cleanup(entry_release)))

/* Allocated. `name` may be NULL, for the shelf itself. */
char *store_path(const struct runtime *runtime, const char *shelf, const char *name);
char *entry_file(const struct entry *entry, const char *name);

/* As files_list and entry_lock, for a shelf or a directory on it. */
bool store_list(const struct runtime *runtime, const char *shelf, struct text_list *names,
                struct error *error);
bool store_lock(struct entry *entry, const struct runtime *runtime, const char *shelf,
                const char *name, int operation, struct error *error);

/* Deletes a directory on a shelf. False if it is gone already, or flock's `operation` fails. */
bool store_remove(const struct runtime *runtime, const char *shelf, const char *name,
                  int operation);

char *store_invent_name(void);
/* With over 88 random bits, and fit for a label of a host name. */
char *store_invent_long_name(void);
/* Sixteen hexadecimal digits. */
char *store_invent_identifier(void);

/* Locks the directory at `path` with flock's `operation`. If there is none the code is ENOENT. */
bool entry_lock(struct entry *entry, const char *path, int operation, struct error *error);

/* Makes a new, exclusively locked directory in staging. */
bool entry_stage(struct entry *entry, const struct runtime *runtime, struct error *error);

/* Flushes every file in the directory, and the directory, to the device. */
bool entry_sync(const struct entry *entry, struct error *error);

/* Moves a locked directory to a shelf. If the name is taken the code is EEXIST. */
bool entry_publish(struct entry *entry, const struct runtime *runtime, const char *shelf,
                   const char *name, struct error *error);
bool entry_publish_in(struct entry *entry, const char *directory, const char *name,
                      struct error *error);

/* Moves an exclusively locked directory to staging, where releasing it will delete it. */
bool entry_withdraw(struct entry *entry, const struct runtime *runtime, struct error *error);

/* Swaps the places of two locked directories in one step. */
bool entry_exchange(struct entry *first, struct entry *second, struct error *error);

/* Gives `target` the newest saved machine in `source`: its state, layers, kernel and image,
 * and what its branch stands on. */
bool entry_link_machine(const struct entry *target, const char *source, struct error *error);

/* Gives `target` the kernel, the image and the sealed disks in `source` that it lacks. */
bool entry_link_disks(const struct entry *target, const char *source, struct error *error);

/* Lists a machine's files. `saved` gets the generation of its newest save, or 0. */
bool store_list_saved(const char *directory, struct text_list *names, uint32_t *saved,
                      struct error *error);

/* True at most once in so many seconds, by the time of an empty file with this name. */
bool store_is_due(const struct runtime *runtime, const char *name, int seconds);

/* A private copy of a file, made without reading it where the filesystem can. A `target` that
 * exists is overwritten in place. */
bool store_copy_file(const char *source, const char *target, struct error *error);
