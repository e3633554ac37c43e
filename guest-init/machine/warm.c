#include "guest-init/machine/warm.h"

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-init/branch/branch.h"
#include "guest-init/machine/host_path.h"
#include "vmm/base/cleanup.h"

/* An image may hold anything, and the smallest guest has little memory to spare. */
enum {
    FILE_BYTE_LIMIT = 4 << 20,
    MATCH_LIMIT = 4,
    DIRECTORY_ENTRY_LIMIT = 1024,
};

static void cache_file(const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return;
    scoped_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    /* Not readahead(2), which returns before the pages are there. */
    char buffer[16384];
    for (size_t done = 0; fd >= 0 && done < FILE_BYTE_LIMIT; done += sizeof buffer) {
        if (read(fd, buffer, sizeof buffer) <= 0)
            break;
    }
}

static void cache_matches(const char *pattern)
{
    scoped(globfree) glob_t matches = {0};
    if (glob(pattern, 0, NULL, &matches) != 0)
        return;
    for (size_t index = 0; index < matches.gl_pathc && index < MATCH_LIMIT; index++)
        cache_file(matches.gl_pathv[index]);
}

static void cache_names(const char *path)
{
    scoped_directory DIR *directory = opendir(path);
    for (int count = 0; directory && count < DIRECTORY_ENTRY_LIMIT; count++) {
        const struct dirent *entry = readdir(directory);
        struct stat status;
        if (!entry || fstatat(dirfd(directory), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            break;
    }
}

bool warm_template(int hidden, const char *share, struct error *error)
{
    static const char *const files[] = {
        "/etc/passwd", "/etc/group",     "/etc/ld.so.cache",           "/bin/sh",
        "/bin/bash",   "/lib*/ld-*.so*", "/lib/*-linux-gnu/libc.so.6",
    };
    static const char *const program_directories[] = {
        "/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin",
    };
    /* A page's second use moves it to Linux's active list, which each clone would do again. */
    for (size_t index = 0; index < 3 * ARRAY_LENGTH(files); index++)
        cache_matches(files[index % ARRAY_LENGTH(files)]);
    for (size_t index = 0; index < ARRAY_LENGTH(program_directories); index++)
        cache_names(program_directories[index]);
    host_path_rehearse();
    if (!branch_prepare(hidden, share, error))
        return false;
    /* Otherwise every clone would write the same blocks out for itself. */
    sync();
    return true;
}
