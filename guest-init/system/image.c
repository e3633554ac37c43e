#include "guest-init/system/image.h"

#include <fcntl.h>

#include "guest-init/system/system.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"

#define PATH "/run/cordon/image-defaults"

bool image_adopt(const struct image_defaults *defaults, struct error *error)
{
    if (!image_defaults_exist(defaults))
        return true;
    /* If this fails, the commands that need it say so, and the others can still run. */
    system_make_directories(defaults->directory, error);
    scoped_writer struct wire_writer encoded = {0};
    if (!image_defaults_encode(defaults, &encoded, error))
        return false;
    scoped_fd int fd = open(PATH, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
    return fd >= 0 ? io_write(fd, encoded.data, encoded.size, error)
                   : failure_errno(error, "cannot create " PATH);
}

struct image_defaults image_recall(void)
{
    struct image_defaults defaults = {0};
    struct error absent;
    if (!image_defaults_read(PATH, &defaults, &absent))
        image_defaults_clear(&defaults);
    return defaults;
}
