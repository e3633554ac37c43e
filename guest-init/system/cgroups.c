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
#include "vmm/base/files.h"

enum {
    NESTING_LIMIT = 16
};

static char *path_of(uint64_t number, const char *file)
{
    return text_format(CGROUPS_PREFIX "%" PRIu64 "/%s", number, file);
}

bool cgroups_open(struct cgroups *cgroups, struct error *error)
{
    *cgroups = (struct cgroups){.root = open(CGROUPS_ROOT, O_PATH | O_CLOEXEC)};
    if (cgroups->root < 0)
        return failure_errno(error, "cannot open " CGROUPS_ROOT);
    if (!system_write(cgroups->root, "cgroup.subtree_control", "+memory", error))
        return false;
    /* Linux patches its own code when it gains a first memory cgroup, and loses the last. */
    mkdirat(cgroups->root, "placeholder", 0755);
    /* Made here, it is in the template. */
    scoped_free char *first = path_of(1, "");
    mkdirat(cgroups->root, first, 0755);
    return true;
}

int cgroups_create(struct cgroups *cgroups, uint64_t *number, struct error *error)
{
    *number = ++cgroups->last_number;
    scoped_free char *path = path_of(*number, "");
    int directory = -1;
    if (mkdirat(cgroups->root, path, 0755) == 0 || (errno == EEXIST && *number == 1))
        directory = openat(cgroups->root, path, O_PATH | O_CLOEXEC);
    if (directory < 0) {
        error_set_errno(error, "cannot create a cgroup in the guest");
        unlinkat(cgroups->root, path, AT_REMOVEDIR);
    }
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
    if (try_removing(cgroups, number))
        return;
    *array_append(cgroups->lingering, cgroups->lingering_count) = number;
    scoped_free char *path = path_of(number, "");
    scoped_fd int directory = openat(cgroups->root, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    fsetxattr(directory, CGROUPS_RELEASED, "1", 1, 0);
}

void cgroups_collect(struct cgroups *cgroups)
{
    for (size_t index = cgroups->lingering_count; index-- > 0;) {
        if (try_removing(cgroups, cgroups->lingering[index]))
            cgroups->lingering[index] = cgroups->lingering[--cgroups->lingering_count];
    }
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
