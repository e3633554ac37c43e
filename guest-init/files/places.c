#include "guest-init/files/places.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/securebits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "guest-init/system/system.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/frame.h"
#include "vmm/shared/protocol/protocol.h"

enum {
    DATABASE_LIMIT = 256 << 10,
    ATTRIBUTE_NAMES_LIMIT = 16 << 10,
};

static const char metadata_prefix[] = "user.metadata.";

bool place_assume_user(const struct guest_place *place, bool has_workspace, struct user *user,
                       struct error *error)
{
    if (!user_find(place->user, user, error))
        return false;
    if (place->privileged && prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0)
        return failure_errno(error, "cannot keep root's capabilities");
    return user_enter_default_directory(user, has_workspace, error) && user_become(user, error);
}

char *place_resolve(const char *path, const struct user *user)
{
    bool at_home = text_equal(path, "~") || text_starts_with(path, "~/");
    scoped_free char *here = path[0] == '/' || at_home ? NULL : getcwd(NULL, 0);
    scoped_free char *whole = text_format("%s/%s", at_home ? user->home : here ?: "", path + at_home);
    char *resolved = allocate(strlen(whole) + 2, 1);
    char *end = resolved;
    for (char *rest = whole, *part; (part = strsep(&rest, "/"));) {
        if (text_equal(part, "..")) {
            end = strrchr(resolved, '/') ?: resolved;
            *end = '\0';
        } else if (*part && !text_equal(part, ".")) {
            end = stpcpy(stpcpy(end, "/"), part);
        }
    }
    if (end == resolved)
        stpcpy(end, "/");
    return resolved;
}

char *place_join(const char *directory, const char *name)
{
    return text_format("%s/%s", text_equal(directory, "/") ? "" : directory, name);
}

bool place_make_parents(const char *path, struct error *error)
{
    scoped_free char *parent = text_copy(path);
    *strrchr(parent, '/') = '\0';
    return access(parent, F_OK) == 0 || system_make_directories(parent, error);
}

/* Lines of both /etc/passwd and /etc/group start with NAME:PASSWORD:NUMBER. */
static char *find_name(struct account_name *last, const char *database, uint32_t number)
{
    if (last->name[0] && last->number == number)
        return last->name;
    char wanted[16];
    snprintf(wanted, sizeof wanted, "%u", number);
    last->number = number;
    snprintf(last->name, sizeof last->name, "%s", number == 0 ? "root" : wanted);
    scoped_free char *text = reallocate(NULL, DATABASE_LIMIT, 1);
    system_read(AT_FDCWD, database, text, DATABASE_LIMIT);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        const char *name = strsep(&line, ":");
        strsep(&line, ":");
        if (text_equal(strsep(&line, ":"), wanted)) {
            snprintf(last->name, sizeof last->name, "%s", name);
            break;
        }
    }
    return last->name;
}

static void read_metadata(const char *path, struct text_list *metadata)
{
    scoped_free char *names = reallocate(NULL, ATTRIBUTE_NAMES_LIMIT, 1);
    ssize_t size = listxattr(path, names, ATTRIBUTE_NAMES_LIMIT);
    size_t total = 0;
    for (const char *name = names; name - names < size; name += strlen(name) + 1) {
        if (!text_starts_with(name, metadata_prefix))
            continue;
        char value[INIT_METADATA_LIMIT];
        ssize_t length = getxattr(path, name, value, sizeof value);
        scoped_free char *pair =
            text_format("%s=%.*s", name + strlen(metadata_prefix), (int)MAX(length, 0), value);
        total += strlen(pair);
        if (length >= 0 && total <= INIT_METADATA_LIMIT)
            text_list_add(metadata, pair);
    }
}

bool place_describe(struct describer *describer, const char *path, struct wire_writer *payload)
{
    struct stat status;
    if (lstat(path, &status) < 0)
        return false;
    scoped_guest_file struct guest_file file = {
        .path = text_copy(path),
        .mode = status.st_mode,
        .size = status.st_size,
        .modified = status.st_mtim.tv_sec,
        .modified_nanoseconds = status.st_mtim.tv_nsec,
        .owner = text_copy(find_name(&describer->owner, "/etc/passwd", status.st_uid)),
        .group = text_copy(find_name(&describer->group, "/etc/group", status.st_gid)),
    };
    if (S_ISLNK(status.st_mode)) {
        file.link_target = allocate(PATH_MAX, 1);
        if (readlink(path, file.link_target, PATH_MAX - 1) < 0)
            return false;
        if (stat(path, &status) == 0) {
            file.mode = status.st_mode;
            file.size = status.st_size;
        }
    }
    if (S_ISREG(file.mode))
        read_metadata(path, &file.metadata);
    guest_file_encode(&file, payload);
    return true;
}

bool place_send(int socket, const char *path, struct error *error)
{
    scoped_writer struct wire_writer payload = {0};
    if (!place_describe(&(struct describer){0}, path, &payload))
        return failure_errno(error, "cannot find %s", path);
    return frame_send(socket, INIT_FILE, &payload, error);
}

bool place_set_metadata(int fd, const char *path, const struct text_list *metadata,
                        struct error *error)
{
    scoped_free char *names = reallocate(NULL, ATTRIBUTE_NAMES_LIMIT, 1);
    ssize_t size = flistxattr(fd, names, ATTRIBUTE_NAMES_LIMIT);
    for (const char *name = names; name - names < size; name += strlen(name) + 1) {
        if (text_starts_with(name, metadata_prefix))
            fremovexattr(fd, name);
    }
    for (size_t index = 0; index < metadata->count; index++) {
        scoped_free char *name = text_format("%s%s", metadata_prefix, metadata->items[index]);
        char *value = name;
        strsep(&value, "=");
        if (value && fsetxattr(fd, name, value, strlen(value), 0) < 0)
            return failure_errno(error, "cannot attach metadata to %s", path);
    }
    return true;
}
