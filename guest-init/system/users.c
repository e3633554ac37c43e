#include "guest-init/system/users.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-init/system/image.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/text.h"

void user_clear(struct user *user)
{
    free(user->name);
    free(user->home);
    free(user->shell);
    *user = (struct user){0};
}

static void close_database(FILE **file)
{
    if (*file)
        fclose(*file);
}

/* NULL unless it is a regular file: anything else might never end. */
static FILE *open_database(const char *path)
{
    scoped_fd int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return NULL;
    return fdopen(take_fd(&fd), "r");
}

/* Also knows root, which an image need not list. */
static bool parse_identifier(const char *text, uint32_t *identifier)
{
    *identifier = 0;
    if (text_equal(text, "root"))
        return true;
    char *end;
    unsigned long long value = strtoull(text, &end, 10);
    *identifier = (uint32_t)value;
    return isdigit((unsigned char)text[0]) && *end == '\0' && value < UINT32_MAX;
}

static void fill(struct user *user, uid_t uid, gid_t gid, const char *name, const char *home,
                 const char *shell)
{
    *user = (struct user){
        .uid = uid,
        .gid = gid,
        .name = text_copy(name),
        .home = text_copy(home && *home ? home : "/"),
        .shell = text_copy(shell && *shell ? shell : "/bin/sh"),
    };
}

static bool find_account(const char *name, struct user *user)
{
    uint32_t uid;
    bool numeric = parse_identifier(name, &uid);
    scoped(close_database) FILE *file = open_database("/etc/passwd");
    for (const struct passwd *entry; file && (entry = fgetpwent(file));) {
        if (numeric ? entry->pw_uid == uid : text_equal(entry->pw_name, name)) {
            fill(user, entry->pw_uid, entry->pw_gid, entry->pw_name, entry->pw_dir,
                 entry->pw_shell);
            return true;
        }
    }
    if (numeric)
        fill(user, uid, 0, uid == 0 ? "root" : name, NULL, NULL);
    return numeric;
}

static bool find_group(const char *name, gid_t *gid)
{
    if (parse_identifier(name, gid))
        return true;
    scoped(close_database) FILE *file = open_database("/etc/group");
    for (const struct group *entry; file && (entry = fgetgrent(file));) {
        if (text_equal(entry->gr_name, name)) {
            *gid = entry->gr_gid;
            return true;
        }
    }
    return false;
}

bool user_find(const char *wanted, struct user *user, struct error *error)
{
    scoped_image_defaults struct image_defaults image = image_recall();
    scoped_free char *copy = text_copy(wanted[0] ? wanted : image.user ?: "");
    char *group = copy;
    const char *name = strsep(&group, ":");
    bool found =
        *name ? find_account(name, user) : find_account("user", user) || find_account("root", user);
    user->has_one_group = group != NULL;
    if (found && (!group || find_group(group, &user->gid)))
        return true;
    return refusal(error, EUSERS,
                   "the sandbox has no %s '%s'; name one from its /etc/%s, or give a number",
                   found ? "group" : "user", found ? group : name, found ? "group" : "passwd");
}

static bool has_member(const struct group *group, const char *name)
{
    for (char *const *member = group->gr_mem; *member; member++) {
        if (text_equal(*member, name))
            return true;
    }
    return false;
}

bool user_become(const struct user *user, struct error *error)
{
    scoped_free gid_t *groups = NULL;
    size_t count = 0;
    *array_append(groups, count) = user->gid;
    scoped(close_database) FILE *file = user->has_one_group ? NULL : open_database("/etc/group");
    for (const struct group *entry; file && count < NGROUPS_MAX && (entry = fgetgrent(file));) {
        if (entry->gr_gid != user->gid && has_member(entry, user->name))
            *array_append(groups, count) = entry->gr_gid;
    }
    return (setgroups(count, groups) == 0 && setgid(user->gid) == 0 && setuid(user->uid) == 0) ||
           failure_errno(error, "cannot become user '%s'", user->name);
}

bool user_enter_default_directory(const struct user *user, bool has_workspace, struct error *error)
{
    if (has_workspace)
        return chdir("/workspace") == 0 || failure_errno(error, "cannot enter /workspace");
    scoped_image_defaults struct image_defaults image = image_recall();
    if (image.directory)
        return chdir(image.directory) == 0 ||
               failure_errno(error, "cannot enter the image's WORKDIR %s", image.directory);
    return chdir(user->home) == 0 || chdir("/") == 0 || failure_errno(error, "cannot enter /");
}
