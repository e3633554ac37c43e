#include "vmm/emulator/supervisor/system.h"

#include <stdlib.h>
#include <string.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/platform.h"
#include "vmm/emulator/requirements.h"

#define VARIABLE "CORDON_EMULATOR_SYSTEM"

static bool find_boot_files(struct system *system, const char *resources, struct error *error)
{
    system->kernel = requirements_find_resource(resources, EMULATOR_KERNEL, error);
    system->initramfs = requirements_find_resource(resources, EMULATOR_INITRAMFS, error);
    return system->kernel && system->initramfs;
}

static bool find_foreign(struct system *system, const char *resources, struct error *error)
{
    scoped_free char *path = requirements_find_resource(resources, "platform", error);
    scoped_writer struct wire_writer platform = {0};
    if (resources[0] == '/' && path && files_read(path, 64, &platform, error)) {
        char *name = (char *)platform.data;
        name[strcspn(name, "\n")] = '\0';
        system->model = model_find(name);
    }
    if (!system->model)
        return failure(error, VARIABLE " is not valid; set it to the absolute path of a cross "
                                       "build's lib/cordon");
    system->programs = requirements_find_resource(resources, "usr.erofs", error);
    return system->programs && find_boot_files(system, resources, error);
}

bool system_find(struct system *system, const char *resources, struct error *error)
{
    const char *foreign = getenv(VARIABLE);
    *system = (struct system){0};
    system->file_server = requirements_find_resource(resources, EMULATOR_FILE_SERVER, error);
    if (!system->file_server)
        return false;
    if (foreign && foreign[0])
        return find_foreign(system, foreign, error);
    system->model = model_find(platform_architecture());
    return find_boot_files(system, resources, error);
}
