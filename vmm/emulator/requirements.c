#include "vmm/emulator/requirements.h"

#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/text.h"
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

char *requirements_find_qemu(struct error *error)
{
    char *path = requirements_find_program("qemu-system-x86_64", "");
    if (!path)
        error_set(error, "emulation needs qemu-system-x86_64, which is not on PATH; install the "
                         "package qemu-system-x86");
    return path;
}

char *requirements_find_virtiofsd(struct error *error)
{
    char *path = requirements_find_program("virtiofsd", "/usr/lib/qemu:/usr/libexec:/usr/lib");
    if (!path)
        error_set(error, "emulation needs virtiofsd, which was not found; install the package "
                         "qemu-system-common (Debian 12) or virtiofsd");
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

static bool write_setting(const char *path, const char *text)
{
    scoped_fd int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && write(fd, text, strlen(text)) >= 0;
}

bool requirements_become_root(struct error *error)
{
    if (geteuid() == 0)
        return true;
    scoped_free char *user = text_format("0 %u 1", geteuid());
    scoped_free char *group = text_format("0 %u 1", getegid());
    if (unshare(CLONE_NEWUSER) == 0 && write_setting("/proc/self/setgroups", "deny") &&
        write_setting("/proc/self/uid_map", user) && write_setting("/proc/self/gid_map", group))
        return true;
    error_set_errno(error, "emulation cannot create a user namespace for virtiofsd");
    error_append(error, "; allow unprivileged user namespaces, or run as root");
    return false;
}
