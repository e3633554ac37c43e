#include "vmm/policy/exposure.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

static bool matches_any(const char *name, const char *const *patterns)
{
    while (*patterns && fnmatch(*patterns, name, FNM_CASEFOLD) != 0)
        patterns++;
    return *patterns != NULL;
}

static bool looks_secret(const char *name)
{
    static const char *const secret[] = {".env",
                                         ".env.*",
                                         "*.env",
                                         ".envrc",
                                         ".netrc",
                                         ".npmrc",
                                         ".pypirc",
                                         ".pgpass",
                                         "credentials",
                                         "credentials.json",
                                         "secrets.y*ml",
                                         "secrets.json",
                                         "id_rsa",
                                         "id_ecdsa",
                                         "id_ed25519",
                                         "*.pem",
                                         "*.key",
                                         "*.p12",
                                         "*.pfx",
                                         "*.tfstate",
                                         "kubeconfig",
                                         ".git-credentials",
                                         NULL};
    static const char *const harmless[] = {"*example*", "*sample*", "*template*", "*.dist", NULL};
    return matches_any(name, secret) && !matches_any(name, harmless);
}

/* These are large, and hold other people's test keys. */
static bool is_worth_entering(const char *name)
{
    return !matches_any(name, (const char *[]){".", "..", ".git", "node_modules", "site-packages",
                                               ".venv", "venv", NULL});
}

struct search {
    const char *root;
    const struct path_rules *rules;
    size_t entries_left;
    struct text_list *found;
};

static unsigned char type_of(DIR *directory, const struct dirent *entry)
{
    struct stat status;
    if (entry->d_type != DT_UNKNOWN ||
        fstatat(dirfd(directory), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return entry->d_type;
    return IFTODT(status.st_mode);
}

/* `prefix` is empty or ends with a slash, as do those that are added to `below`. */
static void search_directory(struct search *search, const char *prefix, struct text_list *below)
{
    scoped_free char *location = text_format("%s/%s", search->root, prefix);
    scoped_directory DIR *directory = opendir(location);
    for (const struct dirent *entry;
         directory && search->entries_left > 0 && (entry = readdir(directory));) {
        search->entries_left--;
        unsigned char type = type_of(directory, entry);
        if (type == DT_DIR ? !is_worth_entering(entry->d_name)
                           : type != DT_REG || !looks_secret(entry->d_name))
            continue;
        scoped_free char *path = text_format("%s%s", prefix, entry->d_name);
        if (path_rules_match(search->rules, PATH_RULE_DENY, path))
            continue;
        scoped_free char *listed = text_format("%s%s", path, type == DT_DIR ? "/" : "");
        text_list_add(type == DT_DIR ? below : search->found, listed);
    }
}

bool exposure_find(const char *directory, const struct path_rules *rules,
                   struct exposure_bounds bounds, struct text_list *paths)
{
    struct search search = {directory, rules, bounds.entries, paths};
    scoped_text_list struct text_list level = {0};
    text_list_add(&level, "");
    for (unsigned depth = 0; depth <= bounds.depth && level.count > 0; depth++) {
        struct text_list below = {0};
        for (size_t index = 0; index < level.count && search.entries_left > 0; index++)
            search_directory(&search, level.items[index], &below);
        text_list_clear(&level);
        level = below;
    }
    text_list_sort(paths);
    return level.count == 0 && search.entries_left > 0;
}
