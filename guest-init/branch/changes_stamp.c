#include <time.h>
#include <unistd.h>

#include "vmm/shared/packs/blocks.h"
#include "vmm/shared/protocol/changes.h"

enum {
    POLL_MICROSECONDS = 1000,
    POLL_LIMIT = 20,
};

/* Hosts store stamps, so this must never change. The device's number may differ after a boot. */
uint64_t changes_stamp(const struct stat *status)
{
    if (!S_ISREG(status->st_mode) && !S_ISLNK(status->st_mode))
        return 0;
    const uint64_t words[] = {
        status->st_ino,          status->st_mode,         status->st_size,
        status->st_mtim.tv_sec,  status->st_mtim.tv_nsec, status->st_ctim.tv_sec,
        status->st_ctim.tv_nsec,
    };
    uint64_t stamp = digest_of_bytes(words, sizeof words).low;
    return stamp == 0 || stamp == UINT64_MAX ? 1 : stamp;
}

bool changes_outlast(struct timespec changed)
{
    for (int poll = 0; poll < POLL_LIMIT; poll++) {
        int64_t now = changes_now();
        if (now != changes_nanoseconds(changed))
            return now > changes_nanoseconds(changed);
        usleep(POLL_MICROSECONDS);
    }
    return false;
}
