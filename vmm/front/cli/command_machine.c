/* `emulate` and `doctor`. */

#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "vmm/base/document.h"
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

static void print_row(const json_t *row)
{
    const char *remedy = document_get_string(row, "remedy");
    const char *name = document_get_string(row, "name");
    const char *unneeded = strstr(name, "jail") ? "missing" : "unused";
    const char *status = "ok";
    if (json_is_false(json_object_get(row, "ok")))
        status = document_get_flag(row, "required") ? "FAILED" : unneeded;
    printf("%-7s %-19s %s\n", status, name, document_get_string(row, "detail"));
    if (remedy)
        printf("%-27s remedy: %s\n", "", remedy);
}

int command_doctor(struct invocation *invocation, __attribute__((unused)) struct error *error)
{
    enum accelerator chosen = invocation->runtime.accelerator;
    enum accelerator other = chosen == ACCELERATOR_KVM ? ACCELERATOR_EMULATED : ACCELERATOR_KVM;
    bool usable[2];
    json_t *rows = cordon_examine(&invocation->runtime, usable);
    json_auto_t *report = json_pack("{sb ss so}", "ok", usable[chosen], "accel",
                                    accelerator_name(chosen), "checks", rows);
    if (invocation->json) {
        output_json(report);
        return usable[chosen] ? 0 : EXIT_FAILED;
    }
    for (size_t index = 0; index < json_array_size(rows); index++)
        print_row(json_array_get(rows, index));
    printf("\nSandboxes %s run with --accel %s.\n", usable[chosen] ? "can" : "cannot",
           accelerator_name(chosen));
    if (!usable[chosen] && usable[other])
        printf("They can with --accel %s%s.\n", accelerator_name(other),
               other == ACCELERATOR_EMULATED ? ", which is slow and is no security boundary" : "");
    return usable[chosen] ? 0 : EXIT_FAILED;
}
