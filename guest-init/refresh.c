#include "guest-init/refresh.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "guest-init/replies.h"
#include "guest-init/system.h"
#include "vmm/base/cleanup.h"

bool refresh_base(const struct branch_request *request, struct error *error)
{
    scoped_text_list struct text_list moved = {0};
    struct wire_reader payload = request->payload;
    wire_get_text_list(&payload, &moved);
    if (!replies_check_decoded(&payload, error))
        return false;
    /* Twice, because the overlay's entries keep those of the base until they are gone. */
    for (int pass = 0; pass < 2; pass++) {
        if (!system_write(AT_FDCWD, "/proc/sys/vm/drop_caches", pass ? "3" : "2", error))
            return false;
    }
    /* Whatever is in use has stayed, with its old size and times. */
    for (size_t index = 0; index < moved.count; index++) {
        scoped_free char *path =
            text_format(INIT_TAG_BASE "/%s/%s", request->share, moved.items[index]);
        struct statx status;
        statx(AT_FDCWD, path, AT_STATX_FORCE_SYNC | AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS,
              &status);
    }
    return true;
}
