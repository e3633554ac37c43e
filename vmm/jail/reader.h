/*
 * Runs a function that parses hostile bytes in a jailed child, a "reader". The child has one
 * thread, cannot make a socket or start a program, and dies with its parent. It gets every layer
 * that the host offers but the cgroup: its limits are rlimits and a timer, which hold anywhere.
 * filter/reader.c lists its system calls.
 *
 * The caller must have one thread. The child starts with a copy of the caller's memory, so
 * initialise libraries first, and hold no secret that it must not read. Nothing that it changes in
 * memory comes back: it answers through a descriptor or a granted directory, and whatever it
 * writes there is as hostile as what it read.
 */
#pragma once

#include "vmm/jail/jail.h"

/* An absolute path, which the reader sees under the same name. None may lie within another. */
#define JAIL_GRANT(path, access) ((struct jail_grant){path, path, access, true})

struct jail_reader {
    const char *name; /* begins the message if it is killed, such as "the reader of the changes" */
    bool (*work)(void *context, struct error *error);
    void *context;
    bool executes; /* `work` may call execve (filter/program.c), which cancels `seconds` */

    /*
     * Files, pipes and connected streams, but no directory. Negative ones are ignored. All others
     * are closed, and the standard streams become /dev/null unless they are listed.
     */
    const int *descriptors;
    size_t descriptor_count;
    const struct jail_grant *grants; /* it must use absolute paths */
    size_t grant_count;

    uint64_t memory;    /* bytes that it may add to its address space, mapped files included */
    uint32_t seconds;   /* by the clock, waits included; 0: no limit */
    uint64_t file_size; /* of each file that it writes; 0: no limit */
    uint32_t required;  /* layers without which it must not start, and JAIL_ACCEPT_WEAK */
};

/*
 * Returns what `work` returned, with its error made printable. If the child is killed, the error
 * is its name and the cause: "NAME needed more than 1G of memory", "NAME took more than 60
 * seconds", "NAME was killed by seccomp, ..." and so on. The caller adds the remedy.
 */
bool jail_read(const struct jail_reader *reader, struct error *error);

/* As the main function of a program that does nothing else, and that dies with its parent. */
int jail_read_as_program(const struct jail_reader *reader);

/* As jail_read, in two steps, for a caller that feeds the child or takes its output meanwhile. */
struct jail_reading {
    const struct jail_reader *reader;
    struct jail jail;
    int64_t started;
};

/* `reader` must last until the finish. Close your copies of the child's ends of pipes next. */
bool jail_read_start(struct jail_reading *reading, const struct jail_reader *reader,
                     struct error *error);

/* Must follow each successful start. It waits, so first close the pipes that the child uses. */
bool jail_read_finish(struct jail_reading *reading, struct error *error);
