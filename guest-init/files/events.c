#include "guest-init/files/events.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "vmm/base/cleanup.h"
#include "vmm/shared/protocol/protocol.h"
#include "vmm/shared/protocol/touch.h"

enum {
    FUSE_HANDLE_TYPE = 0x81 /* the kernel's FILEID_INO64_GEN */
};

static void touch(int directory, const char *path, long nanoseconds)
{
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {FS_TOUCH_SECONDS, nanoseconds}};
    utimensat(directory, path, times, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
}

int events_open_node(int shares, uint64_t node)
{
    const uint32_t words[] = {node >> 32, (uint32_t)node, 0};
    scoped_free struct file_handle *handle = allocate(1, sizeof *handle + sizeof words);
    handle->handle_bytes = sizeof words;
    handle->handle_type = FUSE_HANDLE_TYPE;
    memcpy(handle->f_handle, words, sizeof words);
    return open_by_handle_at(shares, handle, O_PATH | O_CLOEXEC);
}

/* A watch is on a file and not on its name, so only a handle still leads to a replaced one. */
static void touch_displaced(int shares, uint64_t node)
{
    scoped_fd int file = events_open_node(shares, node);
    if (file >= 0)
        touch(file, "", FS_TOUCH_DISPLACED_NANOSECONDS);
}

void events_raise(struct wire_reader request)
{
    scoped_fd int shares = open(INIT_TAG_LIVE, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    scoped_text_list struct text_list paths = {0};
    wire_get_text_list(&request, &paths);
    /* These first: looking their names up again makes the kernel forget where they were. */
    for (uint32_t count = wire_get_u32(&request); count > 0 && !request.failed; count--)
        touch_displaced(shares, wire_get_u64(&request));
    for (size_t index = 0; index < paths.count; index++)
        touch(shares, paths.items[index], FS_TOUCH_NANOSECONDS);
}
