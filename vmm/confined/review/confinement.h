/* The jail of cordon-reader. */
#pragma once

#include "vmm/jail/reader.h"

/*
 * Runs `work`, given `directory`, in a jailed child that can read only that directory. It has this
 * process's stdin and stdout, and the second is closed here. `required` are layers of the jail.
 */
bool confinement_run_reader(bool (*work)(void *directory, struct error *error), char *directory,
                            uint32_t required, struct error *error);
