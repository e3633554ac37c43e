/* Starting the jailed programs of vmm/confined/review. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "vmm/base/error.h"

struct reader_process;

/*
 * cordon-reader, for the packs in `directory`. The descriptors are borrowed, and `account` may be
 * -1. It dies with the calling thread.
 */
struct reader_process *programs_start_reader(const char *directory, uint32_t required_layers,
                                             int socket, int account, struct error *error);

/* Kills and reaps it. Returns why it had failed, or NULL. Allocated. */
char *programs_end_reader(struct reader_process *process);

/* cordon-quarantine, with `arguments` from its name on. Returns -1 on failure. */
pid_t programs_start_quarantine(const char **arguments, const int streams[3], struct error *error);
