#include "tests/fuzz/tools.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/base/io.h"

int tools_file_of(struct wire_reader contents)
{
    struct error error;
    int fd = memfd_create("input", MFD_CLOEXEC);
    fuzz_succeeds(io_write_at(fd, contents.data, contents.size, 0, &error));
    return fd;
}

int tools_stream_of(struct wire_reader contents, int *peer)
{
    int ends[2];
    fuzz_require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    io_set_nonblocking(ends[1], true);
    fuzz_require(write(ends[1], contents.data, contents.size) == (ssize_t)contents.size);
    shutdown(ends[1], SHUT_WR);
    *peer = ends[1];
    return ends[0];
}

void tools_write_file(const char *path, const char *text)
{
    struct error error;
    scoped_fd int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    fuzz_succeeds(io_write(fd, text, strlen(text), &error));
}

bool tools_contain(const struct wire_writer *bytes, const char *text)
{
    return bytes->size > 0 && memmem(bytes->data, bytes->size, text, strlen(text));
}

bool tools_equal(const struct wire_writer *first, const struct wire_writer *second)
{
    return first->size == second->size &&
           (first->size == 0 || memcmp(first->data, second->data, first->size) == 0);
}

void tools_require_harmless(const void *text, size_t size)
{
    const uint8_t *bytes = text;
    for (size_t index = 0; index < size; index++) {
        uint8_t byte = bytes[index];
        bool upper_control = index > 0 && bytes[index - 1] == 0xc2 && byte >= 0x80 && byte < 0xa0;
        if ((byte < ' ' && byte != '\n' && byte != '\t') || byte == 0x7f || upper_control)
            fuzz_fail("a control character, %#x, reaches the user", byte);
    }
}

static void describe_at(int parent, const char *name, struct wire_writer *description)
{
    struct stat status;
    struct error error;
    fuzz_require(fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0);
    fuzz_require((status.st_mode & (S_ISUID | S_ISGID | S_ISVTX)) == 0);
    wire_put_text(description, name);
    wire_put_u32(description, status.st_mode);
    /* What a guest has made unreadable is known by its mode alone, unless we are root. */
    int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    scoped_fd int fd = S_ISLNK(status.st_mode) ? -1 : openat(parent, name, flags);
    if (!S_ISDIR(status.st_mode)) {
        char start[PATH_MAX];
        ssize_t size =
            fd < 0 ? readlinkat(parent, name, start, sizeof start) : read(fd, start, sizeof start);
        wire_put_u64(description, status.st_size);
        wire_put_bytes(description, start, MAX(size, 0));
    } else if (fd >= 0 && faccessat(fd, ".", X_OK, 0) == 0) {
        scoped_free char *link = text_format("/proc/self/fd/%d", fd);
        scoped_text_list struct text_list names = {0};
        fuzz_succeeds(files_list(link, &names, &error));
        wire_put_u32(description, names.count);
        for (size_t index = 0; index < names.count; index++)
            describe_at(fd, names.items[index], description);
    }
}

void tools_describe_tree(const char *path, struct wire_writer *description)
{
    describe_at(AT_FDCWD, path, description);
}

/* With no name added or removed and nothing written, this is still their time. */
static const struct timespec long_ago = {.tv_sec = 1000};
static const struct {
    const char *path;
    mode_t mode;
} outside[] = {
    {"outside", S_IFDIR | 0700},
    {"outside/file", S_IFREG | 0600},
    {"outside/directory", S_IFDIR | 0700},
    {"outside/directory/file", S_IFREG | 0600},
    {".", S_IFDIR | 0700},
};

void tools_make_outside(void)
{
    fuzz_require(mkdir("inside", 0700) == 0);
    for (size_t index = 0; index < ARRAY_LENGTH(outside); index++) {
        if (S_ISDIR(outside[index].mode))
            mkdir(outside[index].path, 0700);
        else
            tools_write_file(outside[index].path, "not for the guest\n");
    }
    for (size_t index = 0; index < ARRAY_LENGTH(outside); index++) {
        const struct timespec times[] = {long_ago, long_ago};
        fuzz_require(chmod(outside[index].path, outside[index].mode & ACCESSPERMS) == 0 &&
                     utimensat(AT_FDCWD, outside[index].path, times, 0) == 0);
    }
}

void tools_check_outside(void)
{
    for (size_t index = 0; index < ARRAY_LENGTH(outside); index++) {
        struct stat status;
        if (lstat(outside[index].path, &status) < 0 || status.st_mode != outside[index].mode ||
            status.st_mtime != long_ago.tv_sec || status.st_uid != geteuid())
            fuzz_fail("%s has changed, and is outside", outside[index].path);
    }
    struct error error;
    scoped_text_list struct text_list names = {0};
    fuzz_succeeds(files_list("inside", &names, &error));
    for (size_t index = 0; index < names.count; index++) {
        scoped_free char *path = text_format("inside/%s", names.items[index]);
        fuzz_succeeds(files_remove_tree(path, &error));
    }
}
