/* The description of one file, which guest-init writes and the host reads. */
#pragma once

#include <stdint.h>

#include "vmm/base/text.h"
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
