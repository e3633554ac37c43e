#include "tests/unit/unit.h"

#include <stdlib.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/text.h"

int scratch_enter(void **state)
{
    char *path = text_copy("/tmp/cordon-unit-XXXXXX");
    *state = path;
    return mkdtemp(path) ? chdir(path) : -1;
}

int scratch_leave(void **state)
{
    scoped_free char *path = *state;
    struct error error;
    return chdir("/") == 0 && files_remove_tree(path, &error) ? 0 : -1;
}
