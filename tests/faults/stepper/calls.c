#include "tests/faults/stepper/calls.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/text.h"

enum {
    NONE = -1
};

/* Each number but the first is the position of an argument. */
struct call {
    uint64_t number;
    const char *name;
    int descriptor;
    int path;
    int open_flags;
    int offset;
};

/* A flush is left out: to die just before one is to die just before the next step. */
// clang-format off
static const struct call calls[] = {
#ifdef SYS_open
    {SYS_open,            "create",   NONE, 0,    1,    NONE},
    {SYS_mkdir,           "mkdir",    NONE, 0,    NONE, NONE},
    {SYS_rename,          "rename",   NONE, 1,    NONE, NONE},
    {SYS_link,            "link",     NONE, 1,    NONE, NONE},
    {SYS_symlink,         "symlink",  NONE, 1,    NONE, NONE},
    {SYS_unlink,          "unlink",   NONE, 0,    NONE, NONE},
    {SYS_rmdir,           "unlink",   NONE, 0,    NONE, NONE},
#endif
    {SYS_openat,          "create",   NONE, 1,    2,    NONE},
    {SYS_mkdirat,         "mkdir",    NONE, 1,    NONE, NONE},
    {SYS_renameat,        "rename",   NONE, 3,    NONE, NONE},
    {SYS_renameat2,       "rename",   NONE, 3,    NONE, NONE},
    {SYS_linkat,          "link",     NONE, 3,    NONE, NONE},
    {SYS_symlinkat,       "symlink",  NONE, 2,    NONE, NONE},
    {SYS_unlinkat,        "unlink",   NONE, 1,    NONE, NONE},
    {SYS_write,           "write",    0,    NONE, NONE, NONE},
    {SYS_writev,          "write",    0,    NONE, NONE, NONE},
    {SYS_pwrite64,        "write",    0,    NONE, NONE, 3},
    {SYS_pwritev,         "write",    0,    NONE, NONE, 3},
    {SYS_pwritev2,        "write",    0,    NONE, NONE, 3},
    {SYS_sendfile,        "write",    0,    NONE, NONE, NONE},
    {SYS_copy_file_range, "write",    2,    NONE, NONE, NONE},
    {SYS_sendto,          "write",    0,    NONE, NONE, NONE},
    {SYS_sendmsg,         "write",    0,    NONE, NONE, NONE},
    {SYS_ftruncate,       "resize",   0,    NONE, NONE, NONE},
    {SYS_fallocate,       "allocate", 0,    NONE, NONE, NONE},
    {SYS_fchmod,          "chmod",    0,    NONE, NONE, NONE},
    {SYS_bind,            "bind",     0,    NONE, NONE, NONE},
    {SYS_exit_group,      "exit",     NONE, NONE, NONE, NONE},
};
// clang-format on

static char *read_text(pid_t thread, uint64_t address)
{
    char text[PATH_MAX] = "";
    scoped_free char *path = text_format("/proc/%d/mem", thread);
    scoped_fd int memory = open(path, O_RDONLY | O_CLOEXEC);
    return text_copy(pread(memory, text, sizeof text - 1, (off_t)address) > 0 ? text : "?");
}

static char *name_descriptor(pid_t thread, int descriptor)
{
    char target[PATH_MAX] = "";
    scoped_free char *path = text_format("/proc/%d/fd/%d", thread, descriptor);
    return text_copy(readlink(path, target, sizeof target - 1) > 0 ? target : "?");
}

/* Making a directory that is there, or removing a file that is not. */
static bool changes_nothing(const struct call *call, pid_t thread, const char *file)
{
    if (call->path == NONE || (call->path > 0 && file[0] != '/'))
        return false;
    scoped_free char *path =
        text_format("/proc/%d/%s/%s", thread, file[0] == '/' ? "root" : "cwd", file);
    bool exists = faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
    return text_equal(call->name, exists ? "mkdir" : "unlink");
}

static char *describe(const struct call *call, pid_t thread, const uint64_t *arguments)
{
    if (call->open_flags != NONE && !(arguments[call->open_flags] & (O_CREAT | O_TRUNC)))
        return NULL;
    scoped_free char *file = call->path != NONE ? read_text(thread, arguments[call->path])
                             : call->descriptor != NONE
                                 ? name_descriptor(thread, (int)arguments[call->descriptor])
                                 : text_copy("-");
    if (text_starts_with(file, "anon_inode:") || text_starts_with(file, "/dev/") ||
        changes_nothing(call, thread, file))
        return NULL;
    if (call->number == SYS_linkat && file[0] != '/' && (int)arguments[2] != AT_FDCWD) {
        scoped_free char *directory = name_descriptor(thread, (int)arguments[2]);
        scoped_free char *name = file;
        file = text_format("%s/%s", directory, name);
    }
    scoped_free char *printable = text_printable(file, strlen(file), false);
    /* A header is written last, and so is told apart from the writes before it. */
    bool header = call->offset != NONE && arguments[call->offset] == 0;
    return text_format("%s %s", header ? "header" : call->name, printable);
}

char *calls_describe(pid_t thread, uint64_t number, const uint64_t *arguments)
{
    for (size_t index = 0; index < ARRAY_LENGTH(calls); index++) {
        if (calls[index].number == number)
            return describe(&calls[index], thread, arguments);
    }
    return NULL;
}
