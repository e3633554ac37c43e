/* Which system calls are steps: those that change a file, tell another process, or end this one. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* The call's name and the file that it acts on, or NULL if it is no step. Allocated. */
char *calls_describe(pid_t thread, uint64_t number, const uint64_t *arguments);
