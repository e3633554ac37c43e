#include "guest-init/outline.h"

#include <fcntl.h>
#include <string.h>
#include <sys/xattr.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"

enum {
    PATH_LIMIT = 4096,
    BYTE_LIMIT = 1 << 20,
};

static bool is_merged(int upper, int base, const char *path)
{
    scoped_fd int ours = files_open_beneath(upper, path, O_RDONLY | O_DIRECTORY);
    scoped_fd int theirs = ours < 0 ? -1 : files_open_beneath(base, path, O_PATH | O_DIRECTORY);
    char opaque;
    return theirs >= 0 &&
           !(fgetxattr(ours, "trusted.overlay.opaque", &opaque, 1) == 1 && opaque == 'y');
}

/* `path` is NULL for the top. */
static void add_entries(int upper, const char *path, struct text_list *paths, size_t *bytes)
{
    int fd = files_open_beneath(upper, path ?: ".", O_RDONLY | O_DIRECTORY);
    scoped_directory DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    for (const struct dirent *entry; directory && paths->count < PATH_LIMIT &&
                                     *bytes < BYTE_LIMIT && (entry = readdir(directory));) {
        if (text_equal(entry->d_name, ".") || text_equal(entry->d_name, ".."))
            continue;
        scoped_free char *child = text_format("%s%s%s", path ?: "", path ? "/" : "", entry->d_name);
        text_list_add(paths, child);
        *bytes += strlen(child);
    }
}

void outline_draw(int upper, int base, struct text_list *paths)
{
    size_t bytes = 0;
    add_entries(upper, NULL, paths, &bytes);
    /* The list is its own queue, which makes the walk breadth-first. */
    for (size_t index = 0; index < paths->count; index++) {
        if (is_merged(upper, base, paths->items[index]))
            add_entries(upper, paths->items[index], paths, &bytes);
    }
}
