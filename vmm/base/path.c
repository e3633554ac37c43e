#include "vmm/base/path.h"

#include "vmm/base/cleanup.h"
#include "vmm/base/text.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>

static int rank(char character)
{
    return character == '\0' ? 0 : character == '/' ? 1 : 1 + (unsigned char)character;
}

int path_compare(const char *first, const char *second)
{
    for (; *first && *first == *second; first++)
        second++;
    return rank(*first) - rank(*second);
}

bool path_is_within(const char *path, const char *directory)
{
    size_t length = strlen(directory);
    return length == 0 ||
           (text_starts_with(path, directory) && (path[length] == '\0' || path[length] == '/'));
}

bool path_is_in_git(const char *path)
{
    for (const char *at = path; (at = strstr(at, ".git")); at++) {
        if ((at == path || at[-1] == '/') && (at[4] == '\0' || at[4] == '/'))
            return true;
    }
    return false;
}

bool path_is_git_object(const char *path)
{
    static const char *const patterns[] = {"*/objects/[0-9a-f][0-9a-f]/[0-9a-f][0-9a-f]*",
                                           "*/objects/pack/*"};
    /* A branch may be named like one. */
    return path_is_in_git(path) && !strstr(path, "/refs/") &&
           (fnmatch(patterns[0], path, 0) == 0 || fnmatch(patterns[1], path, 0) == 0);
}

bool path_is_plain(const char *path)
{
    for (const char *name = path, *end; path[0]; name = end + 1) {
        end = strchrnul(name, '/');
        if (end == name || (end - name <= 2 && name[0] == '.' && end[-1] == '.'))
            return false;
        if (!*end)
            break;
    }
    return true;
}

int path_depth(const char *path)
{
    int depth = 0;
    for (; *path; path++)
        depth += *path == '/';
    return depth;
}

const char *path_last_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *path_parent(const char *path)
{
    const char *slash = strrchr(path, '/');
    return text_format("%.*s", slash ? (int)(slash - path) : 0, path);
}

char *path_join(const char *directory, const char *name)
{
    /* A pin calls this for each file, and text_format is slow. */
    size_t length = strlen(directory);
    char *path = reallocate(NULL, length + strlen(name) + 2, 1);
    char *end = mempcpy(path, directory, length);
    *end = '/';
    memcpy(end + (length > 0), name, strlen(name) + 1);
    return path;
}

char *path_printable(const char *path)
{
    return text_printable(path, strlen(path), false);
}

bool path_failure(const char *verb, const char *path, struct error *error)
{
    int code = errno;
    scoped_free char *printable = path_printable(path);
    errno = code;
    return failure_errno(error, "cannot %s %s", verb, printable);
}
