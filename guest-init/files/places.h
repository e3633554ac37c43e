/* What the requests about files share: acting as a user, that user's paths, and describing files.
 */
#pragma once

#include "guest-init/system/users.h"
#include "vmm/shared/protocol/file_record.h"

/*
 * Makes this process the place's user, for good, in the directory where that user's commands
 * start. A privileged one keeps root's capabilities. `user` starts zeroed.
 */
bool place_assume_user(const struct guest_place *place, bool has_workspace, struct user *user,
                       struct error *error);

/* Absolute, and without empty parts, dots or a final slash. Allocated. */
char *place_resolve(const char *path, const struct user *user);

/* `directory` is resolved. Allocated. */
char *place_join(const char *directory, const char *name);

bool place_make_parents(const char *path, struct error *error);

/* The last account that was looked up in one database, as most files have the same. */
struct account_name {
    uint32_t number;
    char name[256]; /* empty: none yet */
};

/* Zeroed, it is ready. */
struct describer {
    struct account_name owner;
    struct account_name group;
};

/* Appends the file's description, as INIT_FILE has it. Sets errno on failure. */
bool place_describe(struct describer *describer, const char *path, struct wire_writer *payload);

/* Sends an INIT_FILE. */
bool place_send(int socket, const char *path, struct error *error);

/* Replaces the file's K=V pairs, which are kept as extended attributes. */
bool place_set_metadata(int fd, const char *path, const struct text_list *metadata,
                        struct error *error);
