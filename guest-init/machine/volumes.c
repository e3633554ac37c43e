#include "guest-init/machine/volumes.h"

#include <errno.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/text.h"

static bool make_empty_directory(const char *path)
{
    return (rmdir(path) == 0 || errno == ENOENT) && mkdir(path, 0755) == 0;
}

void volumes_mount(const char *disk, const char *root)
{
    /* The first is podman's and buildah's. */
    static const char *const names[] = {"containers", "docker", "containerd"};
    for (size_t index = 0; index < ARRAY_LENGTH(names); index++) {
        scoped_free char *source = text_format("%s/%s", disk, names[index]);
        scoped_free char *target = text_format("%s/var/lib/%s", root, names[index]);
        if (make_empty_directory(target) && (mkdir(source, 0755) == 0 || errno == EEXIST))
            mount(source, target, NULL, MS_BIND, NULL);
    }
}
