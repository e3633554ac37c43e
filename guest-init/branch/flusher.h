/*
 * Decides when the branch is flushed (flush.h): at once when a command has ended, and otherwise a
 * few seconds after a write. A child does the work, so nobody waits for it. fanotify tells of the
 * first write after each flush, so a guest that writes nothing is never woken.
 */
#pragma once

#include <sys/types.h>

#include "vmm/base/loop.h"

struct flusher {
    struct loop *loop;
    int hidden;
    bool by_successor;
    struct loop_watch writes, timer, clock;
    struct loop_watch child_end; /* open while a flush is under way */
    pid_t child, settler;
    bool started, dirty, urgent;
    int64_t due;          /* by clock_milliseconds, while it is dirty */
    int64_t clock_offset; /* of the wall clock from the monotonic one */
};

/* A successor does not hear of commands that end, so it flushes soon after every write. */
bool flusher_open(struct flusher *flusher, struct loop *loop, int hidden, bool by_successor,
                  struct error *error);

/* Once there is a branch. It follows any later one by itself. */
void flusher_start(struct flusher *flusher);

/* Flushes what has been written so far, unless the process was one that flushes. */
void flusher_note_exit(struct flusher *flusher, pid_t process);

/* This worker flushes the branch for a stop, and no other flush should come between the two. */
void flusher_give_way(struct flusher *flusher, pid_t worker);
