/* The steps by which the host changes a branch (vmm/host/guest/delivery.h). */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum delivery_kind {
    DELIVERY_FILE,      /* replaces a file or link, with no moment at which it is missing */
    DELIVERY_SYMLINK,   /* likewise */
    DELIVERY_DIRECTORY, /* makes one, unless there is one; replaces a file or link */
    DELIVERY_REMOVAL,   /* of a file or link, or of a directory if that is then empty */
    /* Shows the lower layer's directory of that path, though one above hides it. Replaces nothing.
     */
    DELIVERY_ANCHOR,
};

/* As `expected`: whatever is there. */
#define DELIVERY_ANY_STAMP UINT64_MAX
/* Or the lower layer's file or link, not deleted or renamed, alone or with its directory. */
#define DELIVERY_LOWER_STAMP (UINT64_MAX - 1)

/*
 * Steps are carried out in order. Missing directories on the way to a new path are made. Of the
 * steps for one path, only the first has its `expected` checked.
 */
struct delivery_step {
    enum delivery_kind kind;
    const char *path; /* within the workspace; no symbolic link is followed on the way */
    uint16_t permissions;
    int64_t modified; /* in nanoseconds since the epoch; 0: now */
    /* The stamp (changes.h) of the file or link there in the upper layer, or 0 for none. */
    uint64_t expected;
};

struct delivery_options {
    uint64_t identifier; /* the next export reports it, if the steps were carried out */
    bool only_if_idle;   /* refuse if a command or job is running; what those left behind may be */
};
