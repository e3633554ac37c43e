/*
 * What a reader needs in order to become one of the host's programs, such as git. That was not
 * written for a jail, and asks for more than it needs, so any other call fails instead of killing.
 * It can start no process or thread, make no socket, link or directory, and signal only itself.
 */
#include <fcntl.h>

#include "vmm/jail/filter/rules.h"

const struct rule program_rules[] = {
    /* Loading. Only what is granted with JAIL_EXECUTE can be executed. */
    CALL(execve),          /* the program */
    CALL(mmap),            /* its libraries */
    CALL(mprotect),        /* their relocation */
    CALL(arch_prctl),      /* thread-local storage */
    CALL(set_tid_address), /* libc's start */
    CALL(set_robust_list), /* the same */
    CALL(rseq),            /* the same */

    /* Its own descriptors. */
    CALL(dup),                   /* setting stdout aside */
    CALL(dup2),                  /* and back */
    CALL(dup3),                  /* the same on arm64 */
    CALL(fcntl, IS(1, F_DUPFD)), /* the same above some number */

    /* What it asks about itself. */
    CALL(getcwd),     /* to make paths absolute */
    CALL(readlink),   /* to make paths canonical */
    CALL(readlinkat), /* the same on arm64 */
    CALL(statx),      /* attributes, in later libcs */
    END_OF_RULES,
};
