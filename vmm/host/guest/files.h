/*
 * Requests about single files in a guest (vmm/shared/protocol/protocol.h), and what they report.
 * Every answer is hostile: texts are bounded, and may hold any byte but NUL.
 */
#pragma once

#include <stdint.h>

#include "vmm/base/error.h"
#include "vmm/base/wire.h"

/* A path in the guest, and who uses it. */
struct guest_place {
    /* Absolute; or ~/..., in the user's home; or relative to where the user's commands start. */
    const char *path;
    const char *user; /* as for a command; NULL: the default one */
    /* The user owns whatever is created, but permissions stop it no more than they stop root. */
    bool privileged;
};

/* Owns its texts. Zeroed, it is empty. */
struct guest_file {
    char *path;    /* absolute */
    uint32_t mode; /* as st_mode. A link has the mode and size of its target, if any */
    uint64_t size;
    int64_t modified; /* seconds since the epoch, in the years 1970 to 9999 */
    uint32_t modified_nanoseconds;
    char *owner; /* a name, or else a number */
    char *group;
    char *link_target;         /* NULL unless it is a symbolic link */
    struct text_list metadata; /* K=V, as given when it was written */
};

void guest_file_clear(struct guest_file *file);
#define scoped_guest_file __attribute__((cleanup(guest_file_clear)))

/* The last part of its path. Borrowed. */
const char *guest_file_name(const struct guest_file *file);

/* For guest-init. */
void guest_file_encode(const struct guest_file *file, struct wire_writer *payload);
/* Takes the rest of `payload`, into an empty file. False if it is not valid. */
bool guest_file_decode(struct wire_reader *payload, struct guest_file *file);

/* Is lent each file of a listing. Returns false to end the listing early, which is no failure. */
typedef bool guest_file_visitor(void *context, const struct guest_file *file);

enum guest_change_kind {
    GUEST_CHANGE_CREATE,
    GUEST_CHANGE_WRITE,
    GUEST_CHANGE_REMOVE,
    GUEST_CHANGE_RENAME, /* from this name; the new one is reported as created */
    GUEST_CHANGE_ATTRIBUTES,
    GUEST_CHANGE_KIND_COUNT
};

/* Something that happened in a watched directory. Zeroed, it is empty. */
struct guest_change {
    enum guest_change_kind kind;
    char *name;             /* relative to that directory */
    struct guest_file file; /* its path is NULL if the file has gone */
};

void guest_change_clear(struct guest_change *change);
#define scoped_guest_change __attribute__((cleanup(guest_change_clear)))

typedef void guest_change_visitor(void *context, const struct guest_change *change);

/*
 * Each of these takes a stream to guest-init's port, and leaves closing it to the caller. What
 * they do is told in vmm/host/commands/files.h.
 */
bool guest_file_stat(int stream, const struct guest_place *place, struct guest_file *file,
                     struct error *error);
bool guest_file_list(int stream, const struct guest_place *place, uint32_t depth,
                     guest_file_visitor *visit, void *context, struct error *error);
bool guest_file_make_directory(int stream, const struct guest_place *place, struct guest_file *made,
                               struct error *error);
bool guest_file_move(int stream, const struct guest_place *source, const char *destination,
                     struct guest_file *moved, struct error *error);
bool guest_file_remove(int stream, const struct guest_place *place, struct error *error);

bool guest_file_open_reading(int stream, const struct guest_place *place, uint64_t offset,
                             struct guest_file *file, struct error *error);
bool guest_file_read(int stream, struct wire_writer *bytes, struct error *error);

bool guest_file_open_writing(int stream, const struct guest_place *place,
                             const struct text_list *metadata, struct error *error);
bool guest_file_write(int stream, const void *bytes, size_t size, struct error *error);
bool guest_file_finish(int stream, struct guest_file *written, struct error *error);

/* With a `watcher` of 0 the changes come on this stream. */
bool guest_watch_open(int stream, const struct guest_place *place, bool recursive, uint64_t watcher,
                      struct error *error);
bool guest_watch_next(int stream, struct guest_change *change, struct error *error);
/* `visit` may be NULL. */
bool guest_watcher_collect(int stream, uint64_t watcher, bool remove, guest_change_visitor *visit,
                           void *context, struct error *error);
