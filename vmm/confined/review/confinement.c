#include "vmm/confined/review/confinement.h"

#include <unistd.h>

#include "vmm/shared/review/bounds.h"

bool confinement_run_reader(bool (*work)(void *directory, struct error *error), char *directory,
                            uint32_t required, struct error *error)
{
    /* It may be idle for as long as a person reads, so the asker times each question instead. */
    const struct jail_reader reader = {
        .name = "the jailed reader",
        .work = work,
        .context = directory,
        .descriptors = (int[]){STDIN_FILENO, STDOUT_FILENO},
        .descriptor_count = 2,
        .grants = &JAIL_GRANT(directory, JAIL_READ),
        .grant_count = 1,
        .memory = bounds_memory(),
        .required = required,
    };
    struct jail_reading reading;
    bounds_limit(0, RLIMIT_CPU, BOUNDS_PROCESS_SECONDS);
    if (!jail_read_start(&reading, &reader, error))
        return false;
    close(STDOUT_FILENO);
    return jail_read_finish(&reading, error);
}
