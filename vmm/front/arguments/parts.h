/*
 * Commands that need a large library live in programs of their own, the parts of `cordon`, because
 * loading libcurl or libarchive takes longer than starting a sandbox.
 */
#pragma once

#include "vmm/front/arguments/invocation.h"

/* Becomes that program, with a command's name and arguments. Returns only on failure. */
int parts_execute(const char *program, int count, char **arguments);

/* The main function of such a program. */
int parts_main(const struct command *commands, size_t command_count, int count, char **arguments);
