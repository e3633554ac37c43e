#include "guest-init/branch/writers.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/path.h"

/* `link` is in /proc, where its mode says how the file is open. */
static void add_if_written(struct changes_writers *writers, const char *link, dev_t root)
{
    struct stat access;
    struct statx file;
    char target[PATH_MAX + 1] = "";
    /* Without AT_STATX_DONT_SYNC, a FUSE daemon that hangs would hold up every flush. */
    if (lstat(link, &access) < 0 || !(access.st_mode & S_IWUSR) ||
        statx(AT_FDCWD, link, AT_STATX_DONT_SYNC, STATX_BASIC_STATS, &file) < 0 ||
        !S_ISREG(file.stx_mode) || file.stx_nlink == 0 ||
        makedev(file.stx_dev_major, file.stx_dev_minor) == root ||
        readlink(link, target, PATH_MAX) < 0)
        return;
    const struct stat status = {.st_nlink = file.stx_nlink,
                                .st_ctim = {file.stx_ctime.tv_sec, file.stx_ctime.tv_nsec}};
    const char *name = path_last_name(target);
    if (changes_is_listed(writers, name, &status))
        return;
    int64_t changed = changes_nanoseconds(status.st_ctim);
    writers->earliest = writers->count > 0 ? MIN(writers->earliest, changed) : changed;
    *array_append(writers->fingerprints, writers->count) = changes_fingerprint(name, &status);
}

static void add_descriptors(struct changes_writers *writers, const char *process, dev_t root)
{
    scoped_free char *directory = text_format("/proc/%s/fd", process);
    scoped_text_list struct text_list names = {0};
    struct error gone;
    files_list(directory, &names, &gone);
    for (size_t index = 0; index < names.count; index++) {
        scoped_free char *link = path_join(directory, names.items[index]);
        add_if_written(writers, link, root);
    }
}

/* A line starts as in "00400000-00401000 rw-s". */
static void add_mappings(struct changes_writers *writers, const char *process, dev_t root)
{
    scoped_free char *path = text_format("/proc/%s/maps", process);
    scoped_free char *line = NULL;
    size_t capacity = 0;
    FILE *maps = fopen(path, "re");
    if (!maps)
        return;
    while (getline(&line, &capacity, maps) > 0) {
        char *rest;
        unsigned long start = strtoul(line, &rest, 16), end = strtoul(rest + 1, &rest, 16);
        if (!text_starts_with(rest, " rw-s") && !text_starts_with(rest, " -w-s"))
            continue;
        scoped_free char *link = text_format("/proc/%s/map_files/%lx-%lx", process, start, end);
        add_if_written(writers, link, root);
    }
    fclose(maps);
}

void writers_find(struct changes_writers *writers)
{
    struct stat root = {0};
    stat("/", &root);
    /* In the kernel's order, which is parents first, so a file that is handed down is not missed.
     */
    scoped_directory DIR *processes = opendir("/proc");
    for (const struct dirent *entry; processes && (entry = readdir(processes));) {
        if (!isdigit((unsigned char)entry->d_name[0]))
            continue;
        /* Kernel threads, which are most of the processes, have no program. */
        scoped_free char *program = text_format("/proc/%s/exe", entry->d_name);
        if (readlink(program, (char[1]){0}, 1) < 0)
            continue;
        add_descriptors(writers, entry->d_name, root.st_dev);
        add_mappings(writers, entry->d_name, root.st_dev);
    }
}

void writers_clear(struct changes_writers *writers)
{
    free(writers->fingerprints);
    *writers = (struct changes_writers){0};
}
