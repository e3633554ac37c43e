/*
 * Writing the host's changes into a branch, through its overlay, as a program in the guest would.
 * So the guest loses no cache but those of what changed, open files keep their contents, and
 * watchers hear of it. The guest stages every step, checks them all, and then carries them out.
 */
#pragma once

#include "vmm/base/error.h"
#include "vmm/shared/packs/blocks.h"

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

/* The host's side. Zeroed but for its stream, it is ready to begin. */
struct delivery {
    int stream;
    struct wire_writer outbox;
    size_t count;
};

void delivery_clear(struct delivery *delivery);

/* From here until it is finished or its stream is closed, the guest lists no changes. */
bool delivery_begin(struct delivery *delivery, const struct delivery_options *options,
                    struct error *error);
/* `contents` are a file's bytes or a link's target, and otherwise NULL. */
bool delivery_add(struct delivery *delivery, const struct delivery_step *step,
                  struct blocks *contents, struct error *error);
/*
 * Returns once all is on the guest's disk, and fills `stamps` with one for each step: that of the
 * file or link that it made, or 0. Any later write changes it.
 *
 * In a failure of any of these three the code is EAGAIN if a stamp was not as expected, or
 * something that no step removes is in a step's way; EBUSY if the guest was not idle; and ENOSPC if
 * its disk is full. In those cases nothing was written.
 */
bool delivery_finish(struct delivery *delivery, uint64_t *stamps, struct error *error);
