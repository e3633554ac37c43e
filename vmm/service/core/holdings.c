#include "vmm/service/core/holdings.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "vmm/base/files.h"
#include "vmm/base/units.h"
#include "vmm/service/core/ledger.h"
#include "vmm/service/core/refusal.h"

enum {
    /* Layers are at the top, or one level down while a monitor writes them. */
    DEPTH = 2,
    /* A monitor can make any number of files in its own directory. The top has a base's packs,
     * which may be more than this, and which must not hide a layer. */
    FILES_PER_DIRECTORY = 4096,
};

const char *holdings_own_name(const char *key, const char *stored_name)
{
    size_t length = strlen(key);
    return text_starts_with(stored_name, key) && stored_name[length] == '.'
               ? stored_name + length + 1
               : NULL;
}

char *holdings_snapshot_identifier(const struct service *service, const char *stored_name)
{
    return service->node ? text_format("%s@%s", stored_name, service->node)
                         : text_copy(stored_name);
}

/* The mark of another node stays, and no stored name has one. */
char *holdings_snapshot_name(const struct service *service, const char *key, const char *name)
{
    char *stored_name = text_format("%s.%s", key, holdings_own_name(key, name) ?: name);
    char *mark = strchr(stored_name, '@');
    if (mark && text_equal(mark + 1, service->node))
        *mark = '\0';
    return stored_name;
}

bool holdings_list_snapshots(const struct runtime *runtime, const char *key,
                             struct text_list *names, struct error *error)
{
    scoped_free char *shelf = store_path(runtime, SHELF_SNAPSHOTS, NULL);
    scoped_text_list struct text_list all = {0};
    if (!files_list(shelf, &all, error))
        return false;
    for (size_t index = 0; index < all.count; index++) {
        if (holdings_own_name(key, all.items[index]))
            text_list_add(names, all.items[index]);
    }
    return true;
}

struct link {
    ino_t inode;
    nlink_t siblings; /* how many links the file has in all */
    uint64_t bytes;
};

struct survey {
    struct link *links;
    size_t count;
};

static void survey_directory(struct survey *survey, int parent, const char *name, int depth)
{
    scoped_fd int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    scoped_directory DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (!directory)
        return;
    take_fd(&fd);
    struct dirent *entry;
    size_t limit = depth == DEPTH ? SIZE_MAX : FILES_PER_DIRECTORY;
    for (size_t seen = 0; seen < limit && (entry = readdir(directory)); seen++) {
        struct stat status;
        if (entry->d_name[0] == '.' ||
            fstatat(dirfd(directory), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        if (S_ISDIR(status.st_mode) && depth > 1)
            survey_directory(survey, dirfd(directory), entry->d_name, depth - 1);
        else if (S_ISREG(status.st_mode))
            *array_append(survey->links, survey->count) = (struct link){
                status.st_ino, status.st_nlink, (uint64_t)status.st_blocks * DEV_BSIZE};
    }
}

static void survey_entry(struct survey *survey, const struct runtime *runtime, const char *shelf,
                         const char *name)
{
    scoped_free char *path = store_path(runtime, shelf, name);
    survey_directory(survey, AT_FDCWD, path, DEPTH);
}

static int compare_inodes(const void *first, const void *second)
{
    ino_t one = ((const struct link *)first)->inode;
    ino_t other = ((const struct link *)second)->inode;
    return (one > other) - (one < other);
}

uint64_t holdings_measure(struct service *service, const char *key)
{
    scoped_lease_list struct lease_list leases = leases_list(service->leases, key);
    scoped_text_list struct text_list snapshots = {0};
    struct error none;
    holdings_list_snapshots(service->runtime, key, &snapshots, &none);
    struct survey survey = {0};
    for (size_t index = 0; index < leases.count; index++)
        survey_entry(&survey, service->runtime, SHELF_SANDBOXES, leases.items[index]->name);
    for (size_t index = 0; index < snapshots.count; index++)
        survey_entry(&survey, service->runtime, SHELF_SNAPSHOTS, snapshots.items[index]);
    scoped_free struct link *links = survey.links;
    if (!links)
        return 0;
    qsort(links, survey.count, sizeof *links, compare_inodes);
    uint64_t bytes = 0;
    for (size_t first = 0, end = 0; first < survey.count; first = end) {
        while (end < survey.count && links[end].inode == links[first].inode)
            end++;
        if (end - first >= links[first].siblings)
            bytes += links[first].bytes;
    }
    return bytes;
}

bool holdings_check(struct service *service, const char *key, uint64_t quota, struct error *error)
{
    uint64_t bytes = holdings_measure(service, key);
    return bytes <= quota ||
           refusal(error, EDQUOT,
                   "this key's sandboxes and snapshots take %s, and its quota is %s; remove some",
                   units_format_size(bytes).text, units_format_size(quota).text);
}
