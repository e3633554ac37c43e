#include "vmm/jail/hierarchy.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"

char *hierarchy_find_process(pid_t process)
{
    scoped_free char *directory = text_format("/proc/%d", process);
    scoped_free char *lines = hierarchy_read(directory, "cgroup");
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
        /* A cgroup outside our cgroup namespace starts with dots. */
        if (text_starts_with(line, "0::/") && !text_starts_with(line, "0::/.."))
            return text_format(HIERARCHY "%s", text_equal(line, "0::/") ? "" : line + 3);
    }
    return NULL;
}

char *hierarchy_read(const char *cgroup, const char *name)
{
    scoped_free char *path = text_format("%s/%s", cgroup, name);
    scoped_writer struct wire_writer contents = {0};
    struct error absent;
    return text_copy(files_read(path, 16384, &contents, &absent) ? (char *)contents.data : "");
}

bool hierarchy_write(const char *cgroup, const char *name, const char *value)
{
    scoped_free char *path = text_format("%s/%s", cgroup, name);
    scoped_fd int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && write(fd, value, strlen(value)) >= 0;
}

bool hierarchy_has_limit(const char *cgroup, const char *name)
{
    scoped_free char *value = hierarchy_read(cgroup, name);
    return value[0] && !text_starts_with(value, "max");
}

bool hierarchy_lists_controllers(const char *cgroup, const char *name)
{
    scoped_free char *controllers = hierarchy_read(cgroup, name);
    int found = 0;
    for (char *rest = controllers, *word; (word = strsep(&rest, " \n"));)
        found += text_equal(word, "cpu") || text_equal(word, "memory") || text_equal(word, "pids");
    return found == 3;
}
