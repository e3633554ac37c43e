#include "vmm/host/reader/programs.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/locations.h"
#include "vmm/base/process.h"
#include "vmm/base/text.h"

struct reader_process {
    pid_t warden;
    int verdict; /* its stderr, which the jailed child does not have */
};

/* With no environment, since that may hold secrets. */
static pid_t start(const char **arguments, const int streams[3], struct error *error)
{
    scoped_locations struct locations locations = {0};
    if (!locations_find_resources(&locations, error))
        return -1;
    scoped_free char *program = text_format("%s/%s", locations.resources, arguments[0]);
    const char *name = arguments[0];
    arguments[0] = program;
    const struct process_options options = {.arguments = arguments,
                                            .environment = (const char *const[]){NULL},
                                            .directory = "/",
                                            .streams = {streams[0], streams[1], streams[2]},
                                            .own_session = true};
    pid_t child = process_spawn(&options, error);
    arguments[0] = name;
    return child;
}

struct reader_process *programs_start_reader(const char *directory, uint32_t required_layers,
                                             int socket, int account, struct error *error)
{
    scoped_free char *layers = text_format("%u", required_layers);
    scoped_fd int verdict = memfd_create("verdict", MFD_CLOEXEC);
    pid_t warden = start((const char *[]){"cordon-reader", directory, layers, NULL},
                         (int[]){socket, account, verdict}, error);
    if (warden < 0)
        return NULL;
    struct reader_process *process = allocate(1, sizeof *process);
    *process = (struct reader_process){warden, take_fd(&verdict)};
    return process;
}

char *programs_end_reader(struct reader_process *process)
{
    scoped_free struct reader_process *ended = process;
    scoped_fd int verdict = ended->verdict;
    char text[1024] = "";
    kill(ended->warden, SIGKILL);
    process_wait(ended->warden);
    return pread(verdict, text, sizeof text - 1, 0) > 0 ? text_copy(text) : NULL;
}

pid_t programs_start_quarantine(const char **arguments, const int streams[3], struct error *error)
{
    return start(arguments, streams, error);
}
