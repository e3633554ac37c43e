#include "vmm/host/store/footprint.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/units.h"
#include "vmm/shared/layers/generation.h"

enum {
    /* Layers are at the top, or one level down while a monitor writes them. */
    DEPTH = 2,
    /* A monitor can make any number of files in its own directory. The top has a base's packs,
     * which may be more than this, and which must not hide a layer. */
    FILES_PER_DIRECTORY = 4096,
};

static void add_directory(struct footprint *footprint, int parent, const char *name, int depth,
                          const size_t holders[2])
{
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    scoped_directory DIR *directory = files_listing_of(fd);
    struct dirent *entry;
    size_t limit = depth == DEPTH ? SIZE_MAX : FILES_PER_DIRECTORY;
    for (size_t seen = 0; directory && seen < limit && (entry = readdir(directory)); seen++) {
        struct stat status;
        uint32_t generation;
        if (entry->d_name[0] == '.' ||
            fstatat(dirfd(directory), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        if (S_ISDIR(status.st_mode) && depth > 1)
            add_directory(footprint, dirfd(directory), entry->d_name, depth - 1, holders);
        else if (S_ISREG(status.st_mode))
            *array_append(footprint->links, footprint->count) = (struct footprint_link){
                status.st_ino, status.st_nlink, (uint64_t)status.st_blocks * DEV_BSIZE,
                holders[generation_parse(entry->d_name, KIND_MEMORY, &generation)]};
    }
}

void footprint_add(struct footprint *footprint, const char *path, size_t holder,
                   size_t memory_holder)
{
    add_directory(footprint, AT_FDCWD, path, DEPTH, (size_t[]){holder, memory_holder});
}

static int by_inode_and_holder(const void *first, const void *second)
{
    const struct footprint_link *one = first, *other = second;
    return one->inode != other->inode
               ? (one->inode > other->inode) - (one->inode < other->inode)
               : (one->holder > other->holder) - (one->holder < other->holder);
}

uint64_t footprint_finish(struct footprint *footprint, uint64_t *shares)
{
    scoped_free struct footprint_link *links = footprint->links;
    size_t count = footprint->count;
    uint64_t bytes = 0;
    *footprint = (struct footprint){0};
    if (!links)
        return 0;
    qsort(links, count, sizeof *links, by_inode_and_holder);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && links[end].inode == links[first].inode)
            end++;
        if (end - first < links[first].siblings)
            continue;
        bytes += links[first].bytes;
        if (shares)
            shares[links[end - 1].holder] += links[first].bytes;
    }
    return bytes;
}

uint64_t footprint_read_limit(const struct runtime *runtime, const char *variable, uint64_t usual)
{
    const char *setting = getenv(variable);
    uint64_t limit;
    struct error error;
    if (!setting || !*setting)
        return usual;
    if (units_parse_size(setting, &limit, &error))
        return limit;
    runtime_notify(runtime, "%s is passed over: %s", variable, error.message);
    return usual;
}

uint64_t footprint_leave_room(const struct runtime *runtime, uint64_t limit, uint64_t used)
{
    struct statvfs disk;
    return statvfs(runtime->locations.home, &disk) < 0
               ? limit
               : MIN(limit, (used + (uint64_t)disk.f_bavail * disk.f_frsize) / 2);
}
