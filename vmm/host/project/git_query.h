/* Asking the host's git about a directory whose contents a guest may have chosen. */
#pragma once

#include "vmm/base/wire.h"

#include <sys/types.h>

/* Returns false once it has heard enough. */
typedef bool git_query_reader(void *context, const char *record);

/*
 * Runs git there, and passes on each record of its output, which NULs must divide. Git that is
 * missing, fails or takes more than a few seconds just yields fewer records.
 *
 * The file monitor, hooks and all transports are off. The caller's `arguments`, which end with a
 * NULL, must turn off whatever else their subcommand could start.
 */
void git_query(const char *directory, const char *const *arguments, git_query_reader *reader,
               void *context);

/*
 * Likewise, with more patience. Replaces `output` with all of git's, and a NUL that its size does
 * not count. False unless git succeeded.
 */
bool git_query_whole(const char *directory, const char *const *arguments,
                     struct wire_writer *output);

/* Only starts that git, or returns -1. The last two options are as in struct process_options. */
pid_t git_query_spawn(const char *directory, const char *const *arguments, const int streams[3],
                      bool own_session, struct error *error);
