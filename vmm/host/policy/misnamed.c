#include "vmm/host/policy/misnamed.h"

#include <ctype.h>
#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "vmm/base/cleanup.h"

enum {
    /* Every start reads these. In a larger directory only the likeliest names are looked up. */
    ENTRY_LIMIT = 1024
};

/* Not those of backups and examples, such as .yaml~, .yaml.bak and .yaml.example. */
static const char *const endings[] = {
    ".yml",  ".yaml", ".yaml.txt", ".yml.txt", ".yaml.yaml", ".yaml.yml", ".yml.yaml",
    ".json", ".toml", ".yam",      ".ymal",    ".yalm",      "rc.yaml",   "rc.yml",
};

struct search {
    const char *path, *name;
    char *directory, *stem;
    const struct policy *asked;
};

static void search_clear(struct search *search)
{
    free(search->directory);
    free(search->stem);
}

/* The length of the start of `name` that is `stem` with a letter left out, or two exchanged; or 0.
 */
static size_t measure_slip(const char *name, const char *stem)
{
    size_t at = 0, length = strlen(stem);
    while (at < length && tolower((unsigned char)name[at]) == stem[at])
        at++;
    if (at == length)
        return length;
    if (at + 1 < length && name[at] == stem[at + 1] && name[at + 1] == stem[at] &&
        strncasecmp(name + at + 2, stem + at + 2, length - at - 2) == 0)
        return length;
    return strncasecmp(name + at, stem + at + 1, length - at - 1) == 0 ? length - 1 : 0;
}

static bool resembles(const char *name, const char *stem)
{
    if (text_equal(name, "codon.yaml")) /* a word of its own */
        return false;
    name += strspn(name, " ");
    name += name[0] == '.' || name[0] == '_';
    size_t stem_length = measure_slip(name, stem);
    /* With a slip it may well be another word, unless the rest is as it should be. */
    if (stem_length == 0 ||
        (strncasecmp(name, stem, strlen(stem)) != 0 && !text_equal(name + stem_length, ".yaml")))
        return false;
    name += stem_length;
    for (size_t index = 0; index < ARRAY_LENGTH(endings); index++) {
        size_t length = strlen(endings[index]);
        if (strncasecmp(name, endings[index], length) == 0 &&
            name[length + strspn(name + length, " .\r")] == '\0')
            return true;
    }
    return false;
}

static bool is_same_file(const char *path, const struct stat *status)
{
    struct stat other;
    return stat(path, &other) == 0 && other.st_dev == status->st_dev &&
           other.st_ino == status->st_ino;
}

static bool was_asked_for(const struct policy *asked, const struct stat *status)
{
    policy_each (rule, asked) {
        const char *colon = rule->origin ? strrchr(rule->origin, ':') : NULL;
        scoped_free char *file =
            colon ? text_format("%.*s", (int)(colon - rule->origin), rule->origin) : NULL;
        if (file && is_same_file(file, status))
            return true;
    }
    return false;
}

static bool check_name(const struct search *search, const char *name, struct error *error)
{
    if (text_equal(name, search->name) ||
        !(resembles(name, search->stem) || resembles(name, "cordon")))
        return true;
    scoped_free char *path = text_format("%s/%s", search->directory, name);
    struct stat status, proper;
    /* By a link, or where case is ignored, it may be the very file that is read. */
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) ||
        is_same_file(search->path, &status) || was_asked_for(search->asked, &status))
        return true;
    scoped_free char *printable = text_printable(path, strlen(path), false);
    return failure(error,
                   "%s looks like a policy, but only %s is read; %s %s, or give it another name if "
                   "it is no policy",
                   printable, search->name,
                   lstat(search->path, &proper) == 0 ? "move its rules into" : "rename it to",
                   search->name);
}

static bool check_likeliest(const struct search *search, struct error *error)
{
    static const char *const stems[] = {"cordon", ".cordon", "Cordon"};
    for (size_t stem = 0; stem < ARRAY_LENGTH(stems); stem++) {
        for (size_t ending = 0; ending < ARRAY_LENGTH(endings); ending++) {
            scoped_free char *name = text_format("%s%s", stems[stem], endings[ending]);
            if (!check_name(search, name, error))
                return false;
        }
    }
    return true;
}

bool misnamed_check(const char *path, const struct policy *asked, struct error *error)
{
    const char *slash = path ? strrchr(path, '/') : NULL;
    if (!slash)
        return true;
    scoped(search_clear) struct search search = {
        .path = path,
        .name = slash + 1,
        .directory = text_format("%.*s", (int)(slash - path), path),
        .stem = text_format("%.*s", (int)strcspn(slash + 1, "."), slash + 1),
        .asked = asked,
    };
    scoped_directory DIR *directory = opendir(search.directory);
    size_t count = 0;
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        if (++count > ENTRY_LIMIT)
            return check_likeliest(&search, error);
        if (!check_name(&search, entry->d_name, error))
            return false;
    }
    return true;
}
