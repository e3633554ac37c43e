#include "vmm/front/arguments/parts.h"

#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/front/arguments/output.h"

int parts_execute(const char *program, int count, char **arguments)
{
    scoped_locations struct locations locations = {0};
    struct error error;
    if (locations_find(&locations, &error)) {
        scoped_free char *path = text_format("%s/%s", locations.resources, program);
        scoped_text_list struct text_list words = {0};
        text_list_add(&words, path);
        text_list_extend(&words, &(struct text_list){arguments, count});
        execv(path, words.items);
        error_set_errno(&error, "cannot start %s", path);
    }
    output_notice(error.message);
    return EXIT_FAILED;
}

int parts_main(const struct command *commands, size_t command_count, int count, char **arguments)
{
    invocation_prepare_process();
    int used = 0;
    const struct command *command =
        count > 1 ? invocation_find(commands, command_count, arguments + 1, &used) : NULL;
    if (command)
        return invocation_run(command, arguments + 1 + used, (struct locations){0});
    return output_misuse("this program is a part of `cordon`; see `cordon --help`");
}
