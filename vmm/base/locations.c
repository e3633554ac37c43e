#include "vmm/base/locations.h"

#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/path.h"

static const char *absolute_variable(const char *name)
{
    const char *value = getenv(name);
    return value && value[0] == '/' ? value : NULL;
}

const char *locations_user_home(void)
{
    return absolute_variable("HOME");
}

bool locations_find_resources(struct locations *locations, struct error *error)
{
    char executable[PATH_MAX] = "";
    if (readlink("/proc/self/exe", executable, sizeof executable - 1) < 0)
        return failure_errno(error, "cannot find this program through /proc/self/exe");
    const char *folder = dirname(executable);
    scoped_free char *built = text_format("%s/lib/cordon", folder);
    locations->resources = files_resolve(built);
    if (locations->resources)
        return true;
    scoped_free char *sibling = text_format("%s/cordon-vmm", folder);
    /* The kernel's name for the program has no link in it, so this is its folder's parent. */
    scoped_free char *parent = path_parent(folder);
    scoped_free char *installed = text_format("%s/lib/cordon", parent);
    locations->resources = files_resolve(files_exist(sibling) ? folder : installed);
    return locations->resources || failure(error,
                                           "%s is missing; run `make` or reinstall Cordon, and "
                                           "link to the program instead of copying it",
                                           built);
}

static bool find_home(struct locations *locations, struct error *error)
{
    const char *chosen = getenv("CORDON_HOME");
    const char *state = absolute_variable("XDG_STATE_HOME");
    scoped_free char *home = NULL;
    if (chosen && chosen[0])
        home = text_copy(chosen);
    else if (state)
        home = text_format("%s/cordon", state);
    else if (locations_user_home())
        home = text_format("%s/.local/state/cordon", locations_user_home());
    else
        return failure(error, "HOME is not set, so there is nowhere to keep sandboxes; "
                              "set HOME or CORDON_HOME");
    locations->home = files_resolve(home);
    if (locations->home)
        return true;
    if (!files_make_directories(home, error)) {
        error_append(error, "; set CORDON_HOME to a directory that you can write");
        return false;
    }
    locations->home = files_resolve(home);
    return locations->home || failure_errno(error, "cannot use %s", home);
}

bool locations_find(struct locations *locations, struct error *error)
{
    return (locations->resources || locations_find_resources(locations, error)) &&
           (locations->home || find_home(locations, error));
}

void locations_clear(struct locations *locations)
{
    free_pointer(&locations->resources);
    free_pointer(&locations->home);
}
