/* cordon-unpack-snapshot DIRECTORY whole|part LAYERS: see vmm/shared/protocol/archive_records.h. */
#include <stdlib.h>
#include <unistd.h>

#include "vmm/base/units.h"
#include "vmm/confined/archive/records.h"
#include "vmm/jail/reader.h"
#include "vmm/jail/survey.h"
#include "vmm/shared/protocol/archive_records.h"

static bool unpack(void *context, struct error *error)
{
    char **arguments = context;
    return records_unpack(STDIN_FILENO, STDOUT_FILENO, arguments[1],
                          text_equal(arguments[2], "whole"), error);
}

int main(int count, char **arguments)
{
    jail_survey_if_asked(JAIL_READER, count, arguments);
    if (count != 4)
        return 2;
    return jail_read_as_program(&(struct jail_reader){
        .name = "the unpacker of the snapshot",
        .work = unpack,
        .context = arguments,
        .descriptors = (int[]){STDIN_FILENO, STDOUT_FILENO},
        .descriptor_count = 2,
        .grants = &JAIL_GRANT(arguments[1], JAIL_WRITE_FILES),
        .grant_count = 1,
        /* The listings of ARCHIVE_ITEM_LIMIT files are mapped. Contents only pass through. */
        .memory = 4 * GIBIBYTE,
        .seconds = 4 * 60 * 60,
        .file_size = ARCHIVE_FILE_SIZE_LIMIT,
        .required = strtoul(arguments[3], NULL, 10),
    });
}
