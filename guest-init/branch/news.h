/*
 * Which files of the branch have been written lately, for the host's checkpoints. fanotify queues
 * the events and nobody reads them until the host asks, so an answer costs what has changed,
 * however large the branch is.
 */
#pragma once

#include <stdint.h>

#include "vmm/base/wire.h"
#include "vmm/shared/protocol/protocol.h"

struct news_item {
    char *path;
    uint64_t hash;
    bool was_created; /* so if it has gone again, nothing has changed */
};

/* Zeroed, it is not listening. */
struct news {
    bool listens;
    int events;
    uint64_t event_count; /* in the upper layer, since the paths were last taken */
    bool has_more;        /* than there was room for */
    struct news_item *items;
    size_t count;
};

/* Once there is a branch. It goes on for good. */
void news_listen(struct news *news, int hidden);

/* Writes the answer to INIT_BRANCH_NEWS. */
void news_report(struct news *news, int hidden, enum init_news_wish wish,
                 struct wire_writer *answer);
