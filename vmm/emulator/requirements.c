#include "vmm/emulator/requirements.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/emulator/protocol.h"

char *requirements_find_program(const char *name, const char *folders)
{
    const char *path = getenv("PATH");
    scoped_free char *list = text_format("%s:%s", path ? path : "/usr/bin", folders);
    for (char *rest = list; rest;) {
        const char *folder = strsep(&rest, ":");
        scoped_free char *candidate = text_format("%s/%s", folder, name);
        if (folder[0] == '/' && access(candidate, X_OK) == 0)
            return take_pointer(&candidate);
    }
    return NULL;
}

char *requirements_find_qemu(const struct model *model, struct error *error)
{
    char *path = requirements_find_program(model->qemu, "");
    if (!path)
        error_set(error, "emulation needs %s, which is not on PATH; install the package %s",
                  model->qemu, model->qemu_package);
    return path;
}

char *requirements_find_resource(const char *resources, const char *name, struct error *error)
{
    scoped_free char *path = text_format("%s/" EMULATOR_FOLDER "/%s", resources, name);
    if (files_exist(path))
        return take_pointer(&path);
    error_set(error, "emulation needs %s, which is missing; run `make`, or reinstall Cordon", path);
    return NULL;
}
