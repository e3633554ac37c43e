/* The jail in which the host's git reads a guest's objects. */
#pragma once

/*
 * All of cordon-quarantine, which only vmm/host/review/git starts. After its name come:
 *
 *   LAYERS FILE_SIZE read|write REPOSITORY [OBJECTS]... -- GIT [ARGUMENT]...
 *
 * GIT, a binary, gets this process's standard streams, its own libraries, the scratch REPOSITORY,
 * and the OBJECTS directories to read. Paths are canonical. Returns git's status as a shell would.
 */
int quarantine_run(char **arguments);
