#include "guest-init/commands/absence.h"

#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/path.h"
#include "vmm/base/text.h"

enum {
    STEP_LIMIT = 40, /* the kernel's, on links */
    FIRST_LINE_LIMIT = 256,
};

static bool has_name(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

static char *find_program(const char *program)
{
    if (strchr(program, '/'))
        return has_name(program) ? text_copy(program) : NULL;
    scoped_free char *search = text_copy(getenv("PATH"));
    for (char *rest = search, *directory; program[0] && (directory = strsep(&rest, ":"));) {
        scoped_free char *path = path_join(directory, program);
        if (has_name(path))
            return take_pointer(&path);
    }
    return NULL;
}

static char *read_link(const char *path)
{
    char target[PATH_MAX] = "";
    if (readlink(path, target, sizeof target - 1) < 0)
        return NULL;
    const char *name = target[0] == '/' ? path : path_last_name(path);
    return text_format("%.*s%s", (int)(name - path), path, target);
}

static char *read_loader(int fd)
{
    Elf64_Ehdr header;
    if (pread(fd, &header, sizeof header, 0) != sizeof header ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64)
        return NULL;
    Elf64_Phdr segment;
    for (size_t index = 0; index < header.e_phnum; index++) {
        off_t offset = (off_t)(header.e_phoff + index * sizeof segment);
        if (pread(fd, &segment, sizeof segment, offset) != sizeof segment)
            break;
        char path[FIRST_LINE_LIMIT] = "";
        if (segment.p_type == PT_INTERP &&
            pread(fd, path, sizeof path - 1, (off_t)segment.p_offset) > 0)
            return text_copy(path);
    }
    return NULL;
}

static char *read_interpreter(const char *path)
{
    scoped_fd int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    char line[FIRST_LINE_LIMIT] = "";
    if (pread(fd, line, sizeof line - 1, 0) < 0 || !text_starts_with(line, "#!"))
        return read_loader(fd);
    const char *start = line + 2 + strspn(line + 2, " \t");
    return text_format("%.*s", (int)strcspn(start, " \t\n"), start);
}

bool absence_explain(const char *program, struct error *error)
{
    scoped_free char *path = find_program(program);
    bool interpreted = false;
    for (int step = 0; path && step < STEP_LIMIT && has_name(path); step++) {
        char *next = read_link(path);
        if (!next) {
            next = read_interpreter(path);
            interpreted = true;
        }
        free(path);
        path = next;
    }
    if (!path || has_name(path))
        return false;
    if (strchr(path, '\r'))
        error_set(error,
                  "cannot execute %s: its first line ends with a carriage return; convert "
                  "it to Unix line endings",
                  program);
    else
        error_set(error,
                  "cannot execute %s: %s %s, which is not in the sandbox; install that, or "
                  "use an --image that has it",
                  program, interpreted ? "it needs the interpreter" : "it is a link to", path);
    return true;
}
