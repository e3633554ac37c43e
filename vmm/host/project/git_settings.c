#include "vmm/host/project/git_settings.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "vmm/base/cleanup.h"
#include "vmm/host/project/paths.h"
#include "vmm/shared/packs/git_config.h"

enum {
    INCLUDE_DEPTH_LIMIT = 10, /* git's */
    VALUE_LIMIT = 256,
};

struct reading {
    struct git_settings *settings;
    const char *folder;
    int depth;
    bool conditional;
};

static bool add_value(struct git_settings *settings, struct text_list *list, const char *value)
{
    if (list->count == VALUE_LIMIT) {
        settings->incomplete = true;
        return false;
    }
    text_list_add(list, value);
    return true;
}

static void read_file(struct reading reading, const char *path);

static void take_setting(void *context, const char *key, bool qualified, const char *value)
{
    struct reading reading = *(const struct reading *)context;
    struct git_settings *settings = reading.settings;
    scoped_free char *path = git_expand_home(value);
    if (text_equal(key, qualified ? "includeif.path" : "include.path") && path[0]) {
        scoped_free char *included = paths_join(reading.folder, path);
        reading.depth++;
        reading.conditional |= qualified;
        read_file(reading, included);
    } else if (qualified) {
        return;
    } else if (text_equal(key, "core.hookspath") && path[0]) {
        add_value(settings, &settings->hook_paths, path);
    } else if (text_equal(key, "core.fsmonitor") && strchr(path, '/')) {
        add_value(settings, &settings->programs, path);
    } else if (text_equal(key, "core.worktree")) {
        text_replace(&settings->work_tree, value);
    } else if (git_preference_named(key) != GIT_PREFERENCE_COUNT) {
        settings->conditional |= reading.conditional;
        if (!reading.conditional)
            git_preferences_set(&settings->preferences, git_preference_named(key), value);
    }
}

static void read_file(struct reading reading, const char *path)
{
    if (reading.depth > INCLUDE_DEPTH_LIMIT ||
        !add_value(reading.settings, &reading.settings->files, path))
        return;
    scoped_free char *text = git_config_load(path);
    reading.settings->incomplete |= !text && errno == EFBIG;
    scoped_free char *copy = text_copy(path);
    reading.folder = dirname(copy);
    if (text)
        git_config_visit(text, take_setting, &reading);
}

void git_settings_read(struct git_settings *settings, const char *path)
{
    read_file((struct reading){.settings = settings}, path);
}

void git_settings_read_global(struct git_settings *settings)
{
    const char *chosen = getenv("GIT_CONFIG_GLOBAL");
    if (!getenv("GIT_CONFIG_NOSYSTEM"))
        git_settings_read(settings, getenv("GIT_CONFIG_SYSTEM") ?: "/etc/gitconfig");
    if (chosen) {
        git_settings_read(settings, chosen);
        return;
    }
    scoped_free char *first = git_user_file("config");
    scoped_free char *second = git_expand_home("~/.gitconfig");
    if (first && first[0] == '/')
        git_settings_read(settings, first);
    if (second[0] == '/')
        git_settings_read(settings, second);
}

void git_settings_clear(struct git_settings *settings)
{
    text_list_clear(&settings->files);
    text_list_clear(&settings->hook_paths);
    text_list_clear(&settings->programs);
    free(settings->work_tree);
    git_preferences_clear(&settings->preferences);
    *settings = (struct git_settings){0};
}
