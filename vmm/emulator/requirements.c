#include "vmm/emulator/requirements.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/process.h"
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

static bool succeeds(const char *const *arguments)
{
    struct process_options options = {.arguments = arguments, .streams = {-1, -1, -1}};
    struct error ignored;
    pid_t child = process_spawn(&options, &ignored);
    return child >= 0 && process_wait(child) == 0;
}

/* QEMU's virtiofsd does. Its successor in Rust, known by an option of its own, has no flock. */
static bool passes_flock(const char *virtiofsd)
{
    return !succeeds(
        (const char *[]){"/bin/sh", "-c", "\"$0\" --help | grep -q shared-dir", virtiofsd, NULL});
}

char *requirements_find_virtiofsd(struct error *error)
{
    scoped_free char *path =
        requirements_find_program("virtiofsd", "/usr/lib/qemu:/usr/libexec:/usr/lib");
    if (path && passes_flock(path))
        return take_pointer(&path);
    if (path)
        error_set(error,
                  "emulation needs a virtiofsd that passes flock through, and %s does not; put "
                  "the one from QEMU 7.2 (Debian 12's qemu-system-common) on PATH",
                  path);
    else
        error_set(error, "emulation needs virtiofsd, which was not found; install the package "
                         "qemu-system-common");
    return NULL;
}

char *requirements_find_resource(const char *resources, const char *name, struct error *error)
{
    scoped_free char *path = text_format("%s/" EMULATOR_FOLDER "/%s", resources, name);
    if (files_exist(path))
        return take_pointer(&path);
    error_set(error, "emulation needs %s, which is missing; run `make`, or reinstall Cordon", path);
    return NULL;
}

bool requirements_add_root_prefix(struct text_list *command, struct error *error)
{
    if (geteuid() == 0)
        return true;
    text_list_add(command, "unshare");
    text_list_add(command, "--map-root-user");
    if (!succeeds((const char *[]){"unshare", "--map-root-user", "true", NULL}))
        return failure(error, "emulation needs `unshare --map-root-user`, which fails; allow "
                              "unprivileged user namespaces, or run as root");
    if (getgroups(0, NULL) == 0)
        return true;
    /* virtiofsd drops supplementary groups, which takes a namespace that newgidmap has set up. */
    text_list_add(command, "--map-groups=auto");
    return succeeds(
               (const char *[]){"unshare", "--map-root-user", "--map-groups=auto", "true", NULL}) ||
           failure(error, "emulation needs `unshare --map-groups=auto`, which fails; install the "
                          "package uidmap and give your user a range in /etc/subgid");
}
