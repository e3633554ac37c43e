/*
 * cordon-watch, which keeps the inotify descriptor of one finished look at a project open
 * (vmm/host/branch/host_watch.h). It lives only while the project is quiet and the monitor runs, so
 * whatever goes wrong with it, the answer is that the project must be looked at again.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define KEEPER_PROGRAM "cordon-watch"

/* The directory that the project's path led to. */
struct keeper_project {
    uint64_t device, inode;
};

enum keeper_descriptor {
    KEEPER_EVENTS,    /* inotify */
    KEEPER_MOUNTS,    /* /proc/self/mountinfo */
    KEEPER_ALLOWANCE, /* its locks stand for the watches in use */
    KEEPER_MONITOR,   /* the monitor's lock file */
    KEEPER_LISTENER,
    KEEPER_DESCRIPTOR_COUNT
};

/* A client sends one of these as a byte. */
enum keeper_request {
    KEEPER_ASK = 1, /* if the project is quiet, the reply is a struct keeper_project */
    KEEPER_QUIT,    /* the stream ends once the allowance is given back */
};

/* Gives a new keeper its work, on the stream to its stdin. Does not wait for it. */
bool watch_keeper_hand_over(int stream, const struct keeper_project *project,
                            const int descriptors[KEEPER_DESCRIPTOR_COUNT]);

/* The whole life of that process. Returns its exit status. */
int watch_keeper_run(int stream);
