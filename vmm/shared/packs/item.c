#include "vmm/shared/packs/item.h"

#include <sys/param.h>

enum {
    SECOND = 1000000000
};

int64_t item_time_of(struct timespec time)
{
    const int64_t most = INT64_MAX / SECOND - 1;
    return MAX(MIN(time.tv_sec, most), -most) * SECOND + time.tv_nsec;
}

struct timespec item_timespec(int64_t nanoseconds)
{
    int64_t rest = nanoseconds % SECOND;
    return (struct timespec){nanoseconds / SECOND - (rest < 0), rest < 0 ? rest + SECOND : rest};
}

struct item item_of_status(const struct stat *status)
{
    return (struct item){
        .size = S_ISDIR(status->st_mode) ? 0 : status->st_size,
        .inode = status->st_ino,
        .modified = item_time_of(status->st_mtim),
        .changed = item_time_of(status->st_ctim),
        .mode = status->st_mode & (S_IFMT | ACCESSPERMS),
    };
}

bool item_is_unchanged(const struct item *item, const struct item *now)
{
    return !(item->flags & (ITEM_RACY | ITEM_GUEST | ITEM_UNCERTAIN)) && item->mode == now->mode &&
           item->size == now->size && item->inode == now->inode &&
           item->modified == now->modified && item->changed == now->changed;
}

bool item_matches_status(const struct item *item, const struct stat *status)
{
    const struct item now = item_of_status(status);
    return item_is_unchanged(item, &now);
}
