/* Where Cordon's files are. Paths are absolute. */
#pragma once

#include "vmm/base/error.h"

struct locations {
    /* lib/cordon, which holds the executable or is beside it or its folder: kernel, images. */
    char *resources;
    /* $CORDON_HOME, or cordon under $XDG_STATE_HOME: sandboxes, snapshots, templates. */
    char *home;
};

/* Finds the members that are NULL. Creates `home` if need be. */
bool locations_find(struct locations *locations, struct error *error);
/* Only the first member. */
bool locations_find_resources(struct locations *locations, struct error *error);
void locations_clear(struct locations *locations);
#define scoped_locations __attribute__((cleanup(locations_clear)))

/* The user's home directory, or NULL. Borrowed. */
const char *locations_user_home(void);
