#include <fcntl.h>
#include <string.h>
#include <sys/xattr.h>
#include <time.h>

#include "vmm/base/cleanup.h"
#include "vmm/shared/packs/blocks.h"
#include "vmm/shared/protocol/changes.h"

#define MARK_ATTRIBUTE "trusted.cordon.doubt"

enum {
    KIND_BITS = 3
};

int64_t changes_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return changes_nanoseconds(now);
}

uint64_t changes_fingerprint(const char *name, const struct stat *status)
{
    /* It may be open under another of its names. */
    const char *only_name = status->st_nlink > 1 ? "" : name;
    return digest_of_bytes(only_name, strlen(only_name)).low ^
           (uint64_t)changes_nanoseconds(status->st_ctim);
}

bool changes_is_listed(const struct changes_writers *writers, const char *name,
                       const struct stat *status)
{
    uint64_t fingerprint = writers->count > 0 ? changes_fingerprint(name, status) : 0;
    for (size_t index = 0; index < writers->count; index++) {
        if (writers->fingerprints[index] == fingerprint)
            return true;
    }
    return false;
}

/* A mark names the contents that it is about, so a write ends it and a rename does not. */
static uint64_t describe_contents(const struct stat *status)
{
    const uint64_t words[] = {status->st_size, status->st_mtim.tv_sec, status->st_mtim.tv_nsec};
    return digest_of_bytes(words, sizeof words).low & ~(uint64_t)KIND_BITS;
}

static char *path_of(int directory, const char *name)
{
    return text_format("/proc/self/fd/%d/%s", directory, name);
}

enum changes_doubt changes_find_mark(int directory, const char *name, const struct stat *status)
{
    scoped_free char *path = path_of(directory, name);
    uint64_t mark;
    return lgetxattr(path, MARK_ATTRIBUTE, &mark, sizeof mark) == sizeof mark &&
                   (mark & ~(uint64_t)KIND_BITS) == describe_contents(status)
               ? mark & KIND_BITS
               : CHANGES_SURE;
}

bool changes_mark(int directory, const char *name, enum changes_doubt doubt)
{
    scoped_free char *path = path_of(directory, name);
    struct stat status;
    if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return false;
    uint64_t mark = describe_contents(&status) | doubt;
    return changes_find_mark(directory, name, &status) >= doubt ||
           lsetxattr(path, MARK_ATTRIBUTE, &mark, sizeof mark, 0) == 0;
}
