#include "vmm/shared/paths/host.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/text.h"

enum {
    WALK_MEMORY_LIMIT = 64 << 20, /* for the paths of directories yet to be read */
};

int fs_host_open(int root_fd, const char *path, int flags)
{
    return fs_host_result(files_open_beneath(root_fd, *path ? path : ".", flags | O_NOFOLLOW));
}

int fs_host_status(int root_fd, const char *path, struct stat *status)
{
    scoped_fd int fd = fs_host_open(root_fd, path, O_PATH);
    return fd < 0 ? fd : fs_host_result(fstat(fd, status));
}

DIR *fs_host_list(int root_fd, const char *path)
{
    return files_listing_of(fs_host_open(root_fd, path, O_RDONLY | O_DIRECTORY));
}

bool fs_host_is_missing(int result)
{
    return result == -ENOENT || result == -ENOTDIR || result == -ELOOP || result == -EXDEV;
}

int fs_host_check_name(const char *name)
{
    if (!*name || text_equal(name, ".") || text_equal(name, "..") || strchr(name, '/'))
        return -EINVAL;
    return strlen(name) > NAME_MAX ? -ENAMETOOLONG : 0;
}

bool fs_host_is_path(const char *path)
{
    scoped_free char *names = text_copy(path);
    for (char *rest = names; rest;) {
        if (fs_host_check_name(strsep(&rest, "/")) < 0)
            return false;
    }
    return true;
}

int fs_host_join(char path[PATH_MAX], const char *directory, const char *name)
{
    /* Not snprintf, which would be a tenth of all that the file server does in a walk. */
    size_t directory_length = strlen(directory), name_size = strlen(name) + 1;
    size_t start = directory_length + (directory_length > 0);
    path[0] = '\0';
    if (start + name_size > PATH_MAX)
        return -ENAMETOOLONG;
    *(char *)mempcpy(path, directory, directory_length) = '/';
    memcpy(path + start, name, name_size);
    return 0;
}

struct fs_host_link fs_host_link(int fd)
{
    struct fs_host_link link;
    (void)snprintf(link.name, sizeof link.name, "%d", fd);
    return link;
}

struct walk {
    int root_fd;
    size_t entries_left;
    fs_walk_visitor *visit;
    void *context;
    struct text_list pending;
    size_t pending_size;
};

static int walk_entry(struct walk *walk, const char *directory, const struct dirent *entry)
{
    char path[PATH_MAX];
    if (walk->entries_left-- == 0 || walk->pending_size > WALK_MEMORY_LIMIT)
        return -E2BIG;
    int result = fs_host_join(path, directory, entry->d_name);
    if (result < 0)
        return result;
    enum fs_walk_step step = walk->visit(walk->context, path);
    if (step == FS_WALK_ENTER && (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN)) {
        text_list_add(&walk->pending, path);
        walk->pending_size += strlen(path);
    }
    return step == FS_WALK_STOP;
}

static bool belongs_to_another(int root_fd, const char *path)
{
    struct stat status;
    return fs_host_status(root_fd, path, &status) == 0 && status.st_uid != geteuid();
}

static int walk_directory(struct walk *walk, const char *path)
{
    int fd = fs_host_open(walk->root_fd, path, O_RDONLY | O_DIRECTORY);
    if (fs_host_is_missing(fd) || (fd == -EACCES && belongs_to_another(walk->root_fd, path)))
        return 0;
    if (fd < 0)
        return fd;
    scoped_directory DIR *directory = files_listing_of(fd);
    for (const struct dirent *entry; directory && (entry = files_next_entry(directory));) {
        int result = walk_entry(walk, path, entry);
        if (result != 0)
            return result;
    }
    return -errno;
}

int fs_host_walk(int root_fd, const char *start, size_t limit, fs_walk_visitor *visit,
                 void *context)
{
    struct walk walk = {
        .root_fd = root_fd, .entries_left = limit, .visit = visit, .context = context};
    int result = walk_directory(&walk, start);
    while (result == 0 && walk.pending.count > 0) {
        scoped_free char *path = take_pointer(&walk.pending.items[walk.pending.count - 1]);
        walk.pending.count--;
        walk.pending_size -= strlen(path);
        result = walk_directory(&walk, path);
    }
    text_list_clear(&walk.pending);
    return result;
}

bool fs_host_is_procfs(int fd)
{
    struct statfs filesystem;
    return fstatfs(fd, &filesystem) == 0 && filesystem.f_type == PROC_SUPER_MAGIC;
}

void fs_identity_add(struct fs_identity_list *list, const struct stat *status)
{
    *array_append(list->items, list->count) = (struct fs_identity){status->st_dev, status->st_ino};
}

bool fs_identity_listed(const struct fs_identity_list *list, const struct stat *status)
{
    for (size_t i = 0; i < list->count; i++) {
        if (fs_same_identity(list->items[i], (struct fs_identity){status->st_dev, status->st_ino}))
            return true;
    }
    return false;
}

int64_t fs_change_time(const struct stat *status)
{
    return (int64_t)((uint64_t)status->st_ctim.tv_sec * 1000000000 + status->st_ctim.tv_nsec);
}
