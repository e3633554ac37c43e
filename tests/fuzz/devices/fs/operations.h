/* What a script for the file server is made of. It starts with a configuration. */
#pragma once

#include "tests/fuzz/fuzz.h"

/* A configuration is a mode, plus options. */
enum {
    MODE_READ_WRITE,
    MODE_READ_ONLY,
    MODE_BRANCH,
    MODE_BRANCH_UNRECORDED,
    MODE_PINNED,
    MODE_PINNED_ALONE, /* its project has gone */
    MODE_MASK = 7,     /* the other values are MODE_READ_WRITE too */
    OPTION_OTHER_SHARE = 1 << 3,
    OPTION_TIGHT_LIMITS = 1 << 4,
    /* Three bits, which makes it rare: closing an inotify descriptor takes milliseconds. */
    OPTION_WATCH = 7 << 5,
};

/* Any lower number is the opcode of a request. Its node and fields follow, as guest.c lists. */
enum {
    DIVIDE = 52, /* where to cut buffers from now on */
    SHORTEN,     /* bytes off the next request, and off the room for its reply */
    HOST_EDITS,  /* an enum world_edit, a name */
    TAKE_EDITS,
    RESTORE, /* a configuration; how many bytes of the state to damage; the place and value of each
              */
    FORGE,   /* how many nodes of state to invent; for each: parent, name, file, flags, opens */
    FORGE_RECORD, /* in the baseline: a name, a file, bytes off its end */
    RUN_ERRAND,   /* 0 if it fails */
    OPERATION_COUNT,
};

/* seeds.c */
void add_sessions(struct fuzz_seeds *seeds);
