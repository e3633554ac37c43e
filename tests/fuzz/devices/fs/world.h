/*
 * The host's files around a file server under test, and what must stay true of them:
 *
 *   world/work      the share under test, with something for every kind of rule
 *   world/other     a read-only share
 *   world/outside   in no share, though links in `work` lead there
 *   pinned          `work` as it was first made, with some entries left to be read through
 *
 * The checks know the rules by their own means, and use none of the server's code.
 */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#include "vmm/shared/paths/rules.h"

#define WORLD_WORK "world/work"
#define WORLD_OTHER "world/other"
#define WORLD_PINNED "pinned"
#define WORLD_HIDDEN WORLD_WORK "/state/own"

enum {
    WORLD_SECRET_SIZE = 8,
    WORLD_SECRET_TIME = 1234567, /* the mtime of whatever the guest must not see */
};

/* Zeroed, it has no files yet. */
struct world {
    /* Random. It is the contents, and an attribute, of each file that the guest must not see. */
    char secret[WORLD_SECRET_SIZE + 1];
    bool used;              /* the files may no longer be as they were made */
    bool writable;          /* the guest may change what no rule covers in `work` */
    struct text_list fixed; /* a line for each file that the guest must not change */
    uint64_t data_size;     /* on the disk, of the others */
    uint64_t growth;        /* of that, by the guest's doing */
};

void world_rules(struct path_rule_lists *rules);

/* Makes the files afresh if they were used. */
void world_prepare(struct world *world);

/* The guest's turn lies between these. The second fails if it changed what it must not. */
void world_remember(struct world *world, bool writable);
void world_check(struct world *world);

enum world_edit {
    WORLD_APPEND,
    WORLD_REPLACE,
    WORLD_REMOVE,
    WORLD_RENAME,
    WORLD_MAKE_DIRECTORY,
    WORLD_PLANT_LINK, /* which leads outside */
    WORLD_MOVE_AWAY,  /* out of the share */
    WORLD_EDIT_COUNT,
};

/* The host changes a name at the top of `work`, unless a rule has to do with it. It may fail. */
void world_edit(struct world *world, enum world_edit edit, const char *name);

/* The status of one of the files that were made, secret ones too; zeros if it has gone. */
struct stat world_status(uint64_t choice);
