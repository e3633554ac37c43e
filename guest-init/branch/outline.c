#include "guest-init/branch/outline.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/xattr.h>

#include "guest-init/branch/changes_overlay.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/frame.h"
#include "vmm/base/path.h"
#include "vmm/shared/protocol/protocol.h"

enum {
    BATCH = 512 /* even the longest paths fit in a frame */
};

static bool is_transparent(int upper, const char *path)
{
    scoped_fd int ours = files_open_beneath(upper, path, O_RDONLY | O_DIRECTORY);
    return ours >= 0 && !overlay_is_opaque(ours);
}

static bool add(const char *path, struct text_list *paths, size_t *bytes, struct error *error)
{
    text_list_add(paths, path);
    *bytes += strlen(path);
    return (paths->count <= INIT_OUTLINE_PATH_LIMIT && *bytes <= INIT_OUTLINE_BYTE_LIMIT) ||
           failure(error, "it wrote too many files among the project's own; have it write them to "
                          "a directory that the project lacks");
}

static bool add_entries(int upper, const char *path, struct text_list *paths, size_t *bytes,
                        struct error *error)
{
    int fd = files_open_beneath(upper, path[0] ? path : ".", O_RDONLY | O_DIRECTORY);
    scoped_directory DIR *directory = files_listing_of(fd);
    if (!directory)
        return path_failure("list", path, error);
    for (const struct dirent *entry; (entry = files_next_entry(directory));) {
        scoped_free char *child = path_join(path, entry->d_name);
        if (!add(child, paths, bytes, error))
            return false;
    }
    return true;
}

static bool add_below(int upper, int base, const char *path, struct text_list *paths, size_t *bytes,
                      struct error *error)
{
    scoped_fd int theirs =
        path_last_name(path)[0] ? files_open_beneath(base, path, O_PATH | O_DIRECTORY) : -1;
    if (theirs < 0)
        return true;
    if (is_transparent(upper, path))
        return add_entries(upper, path, paths, bytes, error);
    scoped_free char *contents = text_format("%s/", path);
    return add(contents, paths, bytes, error);
}

bool outline_draw(int upper, int base, struct text_list *paths, struct error *error)
{
    size_t bytes = 0;
    bool whole = add_entries(upper, "", paths, &bytes, error);
    /* The list is its own queue. */
    for (size_t index = 0; whole && index < paths->count; index++)
        whole = add_below(upper, base, paths->items[index], paths, &bytes, error);
    return whole;
}

bool outline_send(int socket, const struct text_list *paths, struct error *error)
{
    for (size_t sent = 0;;) {
        size_t count = MIN(paths->count - sent, BATCH);
        scoped_writer struct wire_writer payload = {0};
        wire_put_u32(&payload, count);
        while (count-- > 0)
            wire_put_text(&payload, paths->items[sent++]);
        if (sent == paths->count)
            return frame_send(socket, INIT_DONE, &payload, error);
        if (!frame_send(socket, INIT_CHANGED, &payload, error))
            return false;
    }
}
