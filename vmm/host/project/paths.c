#include "vmm/host/project/paths.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/base/wire.h"

#define GLOB_CHARACTERS "*?[\\"

enum {
    LINK_LIMIT = 40,          /* the kernel's */
    SEARCH_ENTRY_LIMIT = 8192 /* keeps the search within milliseconds in a tree of any size */
};

const char *paths_below(const char *path, const char *root)
{
    size_t length = strlen(root);
    if (strncmp(path, root, length) != 0 || (path[length] && path[length] != '/'))
        return NULL;
    return path + length + (path[length] == '/');
}

char *paths_join(const char *base, const char *path)
{
    return path[0] == '/' ? text_copy(path) : text_format("%s/%s", base, path);
}

static char *walk(const char *path, int link_limit, const char *root, struct text_list *links)
{
    char reached[PATH_MAX] = "";
    scoped_free char *pending = text_copy(path);
    for (char *rest = pending; rest;) {
        const char *name = strsep(&rest, "/");
        size_t length = strlen(reached);
        if (text_equal(name, "..") && length > 0)
            *strrchr(reached, '/') = '\0';
        if (!name[0] || text_equal(name, ".") || text_equal(name, ".."))
            continue;
        if (length + strlen(name) + 2 > sizeof reached)
            break;
        reached[length] = '/';
        memcpy(reached + length + 1, name, strlen(name) + 1);

        char target[PATH_MAX] = "";
        if (link_limit == 0 || readlink(reached, target, sizeof target - 1) < 0)
            continue;
        link_limit--;
        if (links && paths_below(reached, root))
            text_list_add(links, reached);
        reached[target[0] == '/' ? 0 : length] = '\0';
        rest = text_format("%s/%s", target, rest ?: "");
        free(pending);
        pending = rest;
    }
    return text_copy(reached[0] ? reached : "/");
}

char *paths_follow(const char *path, const char *root, struct text_list *links)
{
    if (files_is_canonical(path) || errno == ENOENT)
        return text_copy(path);
    return walk(path, LINK_LIMIT, root, links);
}

char *paths_tidy(const char *path)
{
    return walk(path, 0, NULL, NULL);
}

bool paths_check_visible(const char *root, const char *path, struct error *error)
{
    const mode_t needed = S_IRUSR | S_IXUSR;
    scoped_free char *directory = text_copy(path);
    for (char *slash; (slash = strrchr(directory, '/'));) {
        struct stat status;
        *slash = '\0';
        if (paths_below(directory, root) && stat(directory, &status) == 0 &&
            S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
            (status.st_mode & needed) != needed)
            return failure(error,
                           "cannot work out the path rules, as %s is unreadable; chmod u+rx it",
                           directory);
    }
    return true;
}

/* The pattern that matches this path, given from a share's root, and no other. */
static char *pattern_of(const char *relative)
{
    struct wire_writer pattern = {0};
    wire_put_u8(&pattern, '/');
    for (; *relative; relative++) {
        if (strchr(GLOB_CHARACTERS, *relative))
            wire_put_u8(&pattern, '\\');
        wire_put_u8(&pattern, *relative);
    }
    wire_put_u8(&pattern, '\0');
    return (char *)pattern.data;
}

static void add_pattern(const char *root, const char *path, const char *tail,
                        struct text_list *patterns)
{
    const char *relative = paths_below(path, root);
    if (!relative || (!relative[0] && !tail))
        return;
    scoped_free char *head = pattern_of(relative);
    scoped_free char *pattern =
        text_format("%s%s%s", head, tail && relative[0] ? "/" : "", tail ?: "");
    text_list_add_once(patterns, pattern);
}

void paths_cover(const char *root, const char *path, const char *tail, struct text_list *patterns)
{
    scoped_text_list struct text_list links = {0};
    scoped_free char *target = paths_follow(path, root, &links);
    for (size_t index = 0; index < links.count; index++)
        add_pattern(root, links.items[index], NULL, patterns);
    add_pattern(root, target, tail, patterns);
}

struct extension {
    const char *root;
    struct path_rule_lists *lists;
    const struct path_rules *rules; /* as they were given */
};

static void extend_to(const struct extension *extension, enum path_rule_kind kind,
                      const char *relative, const char *tail)
{
    scoped_free char *path = text_format("%s/%s", extension->root, relative);
    scoped_text_list struct text_list links = {0};
    scoped_free char *target = paths_follow(path, extension->root, &links);
    struct path_rule_lists *lists = extension->lists;
    /* A link that the guest could change would lead elsewhere at the next start. */
    for (size_t index = 0; index < links.count; index++)
        add_pattern(extension->root, links.items[index], NULL, &lists->protect);
    if (links.count > 0)
        add_pattern(extension->root, target, tail,
                    kind == PATH_RULE_DENY ? &lists->deny : &lists->protect);
}

/* Follows the names at the start of a pattern that hold no wildcard. */
static bool extend_pattern(const struct extension *extension, enum path_rule_kind kind,
                           const char *pattern, struct error *error)
{
    scoped_free char *literal = text_copy(pattern);
    const char *tail = NULL;
    if (strpbrk(pattern, GLOB_CHARACTERS)) {
        char *slash = memrchr(literal, '/', strcspn(literal, GLOB_CHARACTERS));
        if (!slash)
            return true;
        *slash = '\0';
        tail = slash + 1;
    }
    extend_to(extension, kind, literal, tail);
    scoped_free char *path = text_format("%s/%s", extension->root, literal);
    scoped_free char *target = paths_follow(path, NULL, NULL);
    return paths_check_visible(extension->root, target, error);
}

static bool is_of_type(DIR *directory, const struct dirent *entry, unsigned char type)
{
    struct stat status;
    if (entry->d_type != DT_UNKNOWN)
        return entry->d_type == type;
    return fstatat(dirfd(directory), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           IFTODT(status.st_mode) == type;
}

static void search_directory(const struct extension *extension, const char *relative,
                             struct text_list *queue, size_t *budget)
{
    scoped_free char *path = text_format("%s/%s", extension->root, relative);
    scoped_directory DIR *directory = opendir(path);
    for (struct dirent *entry; *budget > 0 && directory && (entry = readdir(directory));
         --*budget) {
        if (text_equal(entry->d_name, ".") || text_equal(entry->d_name, ".."))
            continue;
        scoped_free char *child =
            text_format("%s%s%s", relative, relative[0] ? "/" : "", entry->d_name);
        bool enter = false;
        for (enum path_rule_kind kind = PATH_RULE_DENY; kind <= PATH_RULE_PROTECT; kind++) {
            if (is_of_type(directory, entry, DT_DIR))
                enter |= path_rules_reach_below(extension->rules, kind, child);
            else if (is_of_type(directory, entry, DT_LNK) &&
                     path_rules_match(extension->rules, kind, child))
                extend_to(extension, kind, child, NULL);
        }
        if (enter)
            text_list_add(queue, child);
    }
}

bool paths_extend_rules(const char *root, struct path_rule_lists *lists, struct error *error)
{
    size_t deny_count = lists->deny.count;
    size_t protect_count = lists->protect.count;
    scoped(path_rules_cleanup) struct path_rules *rules = path_rules_create(lists, error);
    if (rules)
        path_rules_locate(rules, AT_FDCWD, root);
    if (!rules || deny_count + protect_count == 0)
        return rules != NULL;
    const struct extension extension = {root, lists, rules};
    for (size_t index = 0; index < deny_count; index++) {
        if (!extend_pattern(&extension, PATH_RULE_DENY, lists->deny.items[index], error))
            return false;
    }
    for (size_t index = 0; index < protect_count; index++) {
        if (!extend_pattern(&extension, PATH_RULE_PROTECT, lists->protect.items[index], error))
            return false;
    }

    scoped_text_list struct text_list queue = {0};
    text_list_add(&queue, "");
    size_t budget = SEARCH_ENTRY_LIMIT;
    for (size_t index = 0; index < queue.count && budget > 0; index++)
        search_directory(&extension, queue.items[index], &queue, &budget);
    return true;
}
