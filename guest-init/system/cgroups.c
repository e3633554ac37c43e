#include "guest-init/system/cgroups.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "guest-init/system/system.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/clock.h"
#include "vmm/base/files.h"

enum {
    NESTING_LIMIT = 16,
    /* By then the caller of the last command has its result. */
    TIDYING_MILLISECONDS = 20,
};

static char *path_of(uint64_t number, const char *file)
{
    return text_format(CGROUPS_PREFIX "%" PRIu64 "/%s", number, file);
}

static bool make_spare(struct cgroups *cgroups)
{
    scoped_free char *path = path_of(++cgroups->last_number, "");
    cgroups->has_spare = mkdirat(cgroups->root, path, 0755) == 0;
    return cgroups->has_spare;
}

bool cgroups_open(struct cgroups *cgroups, struct error *error)
{
    *cgroups =
        (struct cgroups){.root = open(CGROUPS_ROOT, O_PATH | O_CLOEXEC), .tidy_at = INT64_MAX};
    if (cgroups->root < 0)
        return failure_errno(error, "cannot open " CGROUPS_ROOT);
    if (!system_write(cgroups->root, "cgroup.subtree_control", "+memory", error))
        return false;
    /* Made here, it is in the template. */
    make_spare(cgroups);
    return true;
}

static int take_spare(struct cgroups *cgroups)
{
    scoped_free char *path = path_of(cgroups->last_number, "");
    int directory = cgroups->has_spare ? openat(cgroups->root, path, O_PATH | O_CLOEXEC) : -1;
    if (directory < 0 && cgroups->has_spare) {
        int code = errno;
        unlinkat(cgroups->root, path, AT_REMOVEDIR);
        errno = code;
    }
    cgroups->has_spare = false;
    return directory;
}

int cgroups_create(struct cgroups *cgroups, uint64_t *number, struct error *error)
{
    /* Root may have removed it. */
    int directory = take_spare(cgroups);
    if (directory < 0 && make_spare(cgroups))
        directory = take_spare(cgroups);
    if (directory < 0)
        error_set_errno(error, "cannot create a cgroup in the guest");
    *number = cgroups->last_number;
    return directory;
}

/* A command that runs containers leaves cgroups of its own inside ours. */
static void remove_nested(int parent, const char *name, int depth)
{
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    scoped_directory DIR *directory = files_listing_of(fd);
    for (const struct dirent *entry; directory && (entry = files_next_entry(directory));) {
        if (entry->d_type == DT_DIR && depth < NESTING_LIMIT)
            remove_nested(fd, entry->d_name, depth + 1);
    }
    unlinkat(parent, name, AT_REMOVEDIR);
}

/* False if it must be tried again. */
static bool try_removing(const struct cgroups *cgroups, uint64_t number)
{
    scoped_free char *path = path_of(number, "");
    if (unlinkat(cgroups->root, path, AT_REMOVEDIR) == 0 || errno != EBUSY)
        return true;
    if (cgroups_populated(cgroups, number))
        return false;
    remove_nested(cgroups->root, path, 0);
    return true;
}

void cgroups_release(struct cgroups *cgroups, uint64_t number)
{
    *array_append(cgroups->released, cgroups->released_count) = number;
    cgroups_note_exit(cgroups);
    scoped_free char *path = path_of(number, "");
    scoped_fd int directory = openat(cgroups->root, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    fsetxattr(directory, CGROUPS_RELEASED, "1", 1, 0);
}

void cgroups_note_exit(struct cgroups *cgroups)
{
    if (cgroups->released_count > 0 && cgroups->tidy_at == INT64_MAX)
        cgroups->tidy_at = clock_milliseconds() + TIDYING_MILLISECONDS;
}

int64_t cgroups_tidy(struct cgroups *cgroups)
{
    if (cgroups->tidy_at > clock_milliseconds())
        return cgroups->tidy_at;
    /* First, as Linux patches its own code when it loses its last memory cgroup, and gains one. */
    if (!cgroups->has_spare)
        make_spare(cgroups);
    for (size_t index = cgroups->released_count; index-- > 0;) {
        if (try_removing(cgroups, cgroups->released[index]))
            cgroups->released[index] = cgroups->released[--cgroups->released_count];
    }
    return cgroups->tidy_at = INT64_MAX;
}

void cgroups_kill(const struct cgroups *cgroups, uint64_t number)
{
    scoped_free char *path = path_of(number, "cgroup.kill");
    struct error ignored; /* only an empty cgroup can have been removed */
    system_write(cgroups->root, path, "1", &ignored);
}

/* `key` includes the space that follows it. */
static bool is_nonzero(const struct cgroups *cgroups, uint64_t number, const char *file,
                       const char *key)
{
    scoped_free char *path = path_of(number, file);
    char text[256];
    system_read(cgroups->root, path, text, sizeof text);
    const char *found = strstr(text, key);
    return found && found[strlen(key)] != '0';
}

bool cgroups_populated(const struct cgroups *cgroups, uint64_t number)
{
    return is_nonzero(cgroups, number, "cgroup.events", "populated ");
}

bool cgroups_ran_out_of_memory(const struct cgroups *cgroups, uint64_t number)
{
    return is_nonzero(cgroups, number, "memory.events", "oom_kill ");
}
