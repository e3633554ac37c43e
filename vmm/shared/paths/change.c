#include "vmm/shared/paths/change.h"

#include <fcntl.h>
#include <sys/xattr.h>

#include "vmm/base/cleanup.h"
#include "vmm/shared/paths/host.h"

int fs_change_make(int proc_fd, int fd, const struct fs_change *change)
{
    switch (change->kind) {
    case FS_CHANGE_MODE:
        return fs_host_result(fchmodat(proc_fd, fs_host_link(fd).name, change->mode, 0));
    case FS_CHANGE_TIMES:
        return fs_host_result(utimensat(fd, "", change->times, AT_EMPTY_PATH));
    case FS_CHANGE_SET_ATTRIBUTE:
        return fs_host_result(
            fsetxattr(fd, change->name, change->value, change->size, change->flags));
    case FS_CHANGE_REMOVE_ATTRIBUTE:
        return fs_host_result(fremovexattr(fd, change->name));
    }
    return -EINVAL;
}

void fs_change_encode(const struct fs_change *change, struct wire_writer *bytes)
{
    wire_put_u8(bytes, change->kind);
    wire_put_u32(bytes, change->mode);
    for (size_t index = 0; index < ARRAY_LENGTH(change->times); index++) {
        wire_put_u64(bytes, change->times[index].tv_sec);
        wire_put_u64(bytes, change->times[index].tv_nsec);
    }
    wire_put_text(bytes, change->name);
    wire_put_bytes(bytes, change->value ?: "", change->size);
    wire_put_u32(bytes, change->flags);
}

bool fs_change_decode(struct wire_reader *bytes, struct fs_change *change)
{
    change->kind = wire_get_u8(bytes);
    change->mode = wire_get_u32(bytes);
    for (size_t index = 0; index < ARRAY_LENGTH(change->times); index++) {
        change->times[index].tv_sec = (time_t)wire_get_u64(bytes);
        change->times[index].tv_nsec = (long)wire_get_u64(bytes);
    }
    change->name = wire_get_text(bytes);
    const struct wire_reader value = wire_get_bytes(bytes);
    change->value = value.data;
    change->size = value.size;
    change->flags = (int)wire_get_u32(bytes);
    return wire_finished(bytes) &&
           (change->kind == FS_CHANGE_MODE || change->kind == FS_CHANGE_TIMES ||
            text_starts_with(change->name, "user."));
}
