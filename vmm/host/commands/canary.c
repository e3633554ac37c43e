#include "vmm/host/commands/canary.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/path.h"

char *canary_sample(const char *pattern, const char *word)
{
    scoped_writer struct wire_writer sample = {0};
    for (const char *at = pattern + (pattern[0] == '/'); *at; at++) {
        if (text_starts_with(at, "**/")) {
            at += 2;
        } else if (*at == '*') {
            wire_put_raw(&sample, word, strlen(word));
            at += strspn(at, "*") - 1;
        } else if (*at == '[' && at[1] && strchr(at + 2, ']')) {
            wire_put_u8(&sample, at[1] == '!' || at[1] == '^' ? '_' : at[1]);
            at = strchr(at + 2, ']');
        } else if (*at == '\\' && at[1]) {
            wire_put_u8(&sample, *++at);
        } else if (*at != '/' || at[1]) {
            wire_put_u8(&sample, *at == '?' ? 'x' : *at);
        }
    }
    wire_put_u8(&sample, '\0');
    return text_copy((char *)sample.data);
}

bool canary_look(int root, const char *path, struct stat *status)
{
    scoped_fd int fd = files_open_beneath(root, path, O_PATH | O_NOFOLLOW);
    return fd >= 0 && fstat(fd, status) == 0;
}

static int open_parent(int root, const char *path)
{
    scoped_free char *parent = path_parent(path);
    return files_open_beneath(root, strchr(path, '/') ? parent : ".", O_PATH | O_DIRECTORY);
}

static bool create(struct canary *canary, const char *path, mode_t type)
{
    const char *name = path_last_name(path);
    scoped_fd int parent = open_parent(canary->root, path);
    if (parent < 0 ||
        (type == S_IFDIR ? mkdirat(parent, name, 0700) : mknodat(parent, name, type | 0600, 0)) < 0)
        return errno == EEXIST;
    text_list_add(&canary->created, path);
    return true;
}

bool canary_plant(struct canary *canary, const char *path, struct stat *status)
{
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        scoped_free char *directory = text_format("%.*s", (int)(slash - path), path);
        if (!create(canary, directory, S_IFDIR))
            return false;
    }
    return create(canary, path, S_IFREG) && canary_look(canary->root, path, status) &&
           S_ISREG(status->st_mode);
}

void canary_remove(struct canary *canary)
{
    for (size_t index = canary->created.count; index-- > 0;) {
        const char *name = path_last_name(canary->created.items[index]);
        scoped_fd int parent = open_parent(canary->root, canary->created.items[index]);
        if (parent >= 0 && unlinkat(parent, name, 0) < 0)
            unlinkat(parent, name, AT_REMOVEDIR);
    }
    text_list_clear(&canary->created);
}
