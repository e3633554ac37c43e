/* `emulate`. */

#include <getopt.h>
#include <stdio.h>

#include "vmm/front/arguments/output.h"
#include "vmm/front/cli/commands.h"

static const char usage[] =
    "usage: cordon emulate -- COMMAND...\n"
    "       cordon emulate --stop [--force]\n"
    "\n"
    "Run a command on an emulated host that has KVM and sees this machine's files.\n"
    "\n"
    "  --stop   stop the emulated host now, rather than when it has been idle\n"
    "  --force  even if it is busy: sandboxes are paused, and commands killed\n";

int command_emulate(int count, char **arguments)
{
    static const struct option options[] = {
        {"stop", no_argument, NULL, 's'},
        {"force", no_argument, NULL, 'f'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    bool stop = false, force = false, unknown = false;
    opterr = 0;
    for (int option; (option = getopt_long(count, arguments, "+h", options, NULL)) != -1;) {
        if (option == 'h')
            return fputs(usage, stdout) < 0;
        stop |= option == 's';
        force |= option == 'f';
        unknown |= option == '?';
    }
    bool has_command = optind < count;
    if (unknown || stop == has_command || (force && !stop)) {
        output_notice("emulate takes either `-- COMMAND...` or `--stop [--force]`; see `cordon "
                      "emulate --help`");
        return stop ? EXIT_MISUSED : EXIT_CORDON_FAILED;
    }

    struct runtime runtime = {.notify = output_notice};
    struct error error;
    int status = !locations_find(&runtime.locations, &error) ? -1
                 : !stop ? cordon_emulate(&runtime, arguments + optind, &error)
                 : cordon_stop_emulating(&runtime, force, &error) ? 0
                                                                  : -1;
    locations_clear(&runtime.locations);
    if (status >= 0)
        return status;
    output_notice(error.message);
    return stop ? EXIT_FAILED : EXIT_CORDON_FAILED;
}
