#include "vmm/host/project/git_preferences.h"

#include <stdlib.h>
#include <string.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/locations.h"
#include "vmm/host/project/paths.h"
#include "vmm/shared/packs/git_config.h"

enum {
    FILE_LIMIT = 512 << 10 /* all that a guest is given must fit one message */
};

static const struct {
    const char *key;
    const char *file; /* in git's own folder by default; with "git" before it, in the guest's */
} known[GIT_PREFERENCE_COUNT] = {
    [GIT_USER_NAME] = {"user.name", NULL},
    [GIT_USER_EMAIL] = {"user.email", NULL},
    [GIT_AUTOCRLF] = {"core.autocrlf", NULL},
    [GIT_EOL] = {"core.eol", NULL},
    [GIT_SAFECRLF] = {"core.safecrlf", NULL},
    [GIT_EXCLUDES_FILE] = {"core.excludesfile", "ignore"},
    [GIT_ATTRIBUTES_FILE] = {"core.attributesfile", "attributes"},
};

void git_preferences_clear(struct git_preferences *preferences)
{
    for (size_t which = 0; which < GIT_PREFERENCE_COUNT; which++)
        free_pointer(&preferences->values[which]);
}

enum git_preference git_preference_named(const char *key)
{
    enum git_preference which = 0;
    while (which < GIT_PREFERENCE_COUNT && !text_equal(key, known[which].key))
        which++;
    return which;
}

void git_preferences_set(struct git_preferences *preferences, enum git_preference which,
                         const char *value)
{
    /* A switch that is only named is on. */
    bool bare = !value[0] && (which == GIT_AUTOCRLF || which == GIT_SAFECRLF);
    text_replace(&preferences->values[which], bare ? "true" : value);
}

char *git_user_file(const char *name)
{
    const char *home = locations_user_home();
    const char *configuration = getenv("XDG_CONFIG_HOME");
    if (configuration && configuration[0])
        return text_format("%s/git/%s", configuration, name);
    return home ? text_format("%s/.config/git/%s", home, name) : NULL;
}

char *git_expand_home(const char *path)
{
    const char *home = locations_user_home();
    return home && text_starts_with(path, "~/") ? paths_join(home, path + 2) : text_copy(path);
}

void git_preferences_locate(struct git_preferences *preferences)
{
    for (size_t which = GIT_EXCLUDES_FILE; which < GIT_PREFERENCE_COUNT; which++) {
        scoped_free char *value = preferences->values[which];
        scoped_free char *path = value ? git_expand_home(value) : git_user_file(known[which].file);
        preferences->values[which] = path && path[0] == '/' ? take_pointer(&path) : NULL;
    }
}

static void put_setting(char **file, const char *key, const char *value)
{
    int section = (int)strcspn(key, ".");
    scoped_free char *quoted = git_config_quote(value);
    text_append(file, "[%.*s]\n\t%s = %s\n", section, key, key + section + 1, quoted);
}

void git_preferences_export(const struct git_preferences *preferences, const char *folder,
                            struct text_list *files)
{
    char *settings = text_copy("");
    for (size_t which = 0; which < GIT_PREFERENCE_COUNT; which++) {
        const char *value = preferences->values[which];
        if (!known[which].file) {
            if (value)
                put_setting(&settings, known[which].key, value);
            continue;
        }
        scoped_free char *contents = value ? git_config_load(value) : NULL;
        scoped_free char *name = text_format("git%s", known[which].file);
        scoped_free char *path = paths_join(folder, name);
        bool usable = contents && contents[0] && strlen(contents) <= FILE_LIMIT;
        if (usable)
            put_setting(&settings, known[which].key, path);
        text_list_add(files, name);
        text_list_add(files, usable ? contents : "");
    }
    text_list_add(files, "gitconfig");
    text_list_take(files, settings);
}
