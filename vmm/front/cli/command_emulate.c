#include <getopt.h>
#include <stdio.h>

#include "vmm/emulator/emulator.h"
#include "vmm/front/arguments/output.h"
#include "vmm/front/cli/commands.h"
#include "vmm/host/policy/resolve.h"

static const char usage[] =
    "usage: cordon emulate -- COMMAND...\n"
    "       cordon emulate --stop [--force]\n"
    "\n"
    "Run a command on an emulated host that has KVM and sees this machine's files.\n"
    "\n"
    "  --stop   stop the emulated host now, rather than when it has been idle\n"
    "  --force  even if it is busy: sandboxes are paused, and commands killed\n";

static int report(const struct error *error, int status)
{
    output_notice(error->message);
    return status;
}

static int stop_host(bool force)
{
    scoped_locations struct locations locations = {0};
    struct error error;
    if (!locations_find(&locations, &error) || !emulator_stop(&locations, force, &error))
        return report(&error, EXIT_FAILED);
    return 0;
}

static int run_command(char *const *arguments)
{
    scoped_locations struct locations locations = {0};
    struct error error;
    if (!policy_check_emulation_ceiling(&error) || !locations_find(&locations, &error))
        return report(&error, EXIT_CORDON_FAILED);
    emulator_print_notice();
    int status = emulator_run(&locations, arguments, &error);
    return status < 0 ? report(&error, EXIT_CORDON_FAILED) : status;
}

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
    return stop ? stop_host(force) : run_command(arguments + optind);
}
