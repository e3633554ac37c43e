/* What `cordon` says to a command line that names no command: help, its version, or a hint. */
#pragma once

#include "vmm/front/arguments/invocation.h"

bool guidance_is_asked(const char *word);

/* `words` are the arguments, ending with NULL. Returns the exit status. */
int guidance_answer(const struct command *commands, size_t count, char *const *words);
