/*
 * What a key has stored. A snapshot belongs to the key whose identifier, and a dot, begin its
 * name. So each key has names of its own, and no record of ownership can be lost.
 */
#pragma once

#include "vmm/front/service/core/service.h"
#include "vmm/host/sandbox/sandbox.h"

/* What clients are given: the stored name, and on a node of a fleet @NODE. Allocated. */
char *holdings_snapshot_identifier(const struct service *service, const char *stored_name);

/* The stored name for what a client calls `name`, which may be such an identifier. Allocated. */
char *holdings_snapshot_name(const struct service *service, const char *key, const char *name);

/* The part of a stored name that the client chose, or NULL if it is not this key's. Borrowed. */
const char *holdings_own_name(const char *key, const char *stored_name);

/* Their stored names, sorted. */
bool holdings_list_snapshots(const struct runtime *runtime, const char *key,
                             struct text_list *names, struct error *error);

struct usage {
    size_t sandboxes, kept;
    uint64_t bytes;
    uint64_t kept_bytes; /* of those */
};

/*
 * The bytes are what removing all its sandboxes, snapshots and kept work would free, once `undo`
 * had let go. What they share with each other counts once, and what they share with an image or a
 * pool does not count. Nor does a pack while the project's latest pin or its git has it too: the
 * project is not the key's doing.
 */
struct usage holdings_measure(struct service *service, const char *key);

/* The bytes of all the files of one sandbox, shared or not. */
uint64_t holdings_weigh(const struct sandbox *sandbox);

/* Fails, with the code EDQUOT, if the key's bytes are more than `quota`. */
bool holdings_check(struct service *service, const char *key, uint64_t quota, struct error *error);
