/*
 * Git is followed as it would find its way: from a work tree to its git directory, and from there
 * to the common directory, the linked worktrees and the submodules. Whatever it would consult on
 * the way is protected if it lies in the share. All of it may be a guest's work from an earlier
 * run, so every step is bounded, and a share that exceeds the bounds is refused.
 */
#include "vmm/host/project/repository.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "vmm/base/files.h"
#include "vmm/host/project/git_place.h"
#include "vmm/host/project/git_query.h"
#include "vmm/host/project/git_settings.h"
#include "vmm/host/project/paths.h"
#include "vmm/shared/packs/git_config.h"

enum {
    STEP_LIMIT = 20000,
    PATTERN_LIMIT = 8192,
    MODULE_DEPTH_LIMIT = 16,
    NEIGHBOUR_LIMIT = 512, /* entries of the root that are tried for repositories of their own */
};

#define ALTERNATES "objects/info/alternates"

static const char *const control_files[] = {"hooks", "config", "config.worktree", "commondir",
                                            ALTERNATES};

/* A pin takes objects from wherever these say, so no guest may write one, even before `git init`.
 */
static const char *const trusted_alternates[] = {
    "/.git/" ALTERNATES,
    "/.git/modules/**/" ALTERNATES,
    "/.git/worktrees/*/modules/**/" ALTERNATES,
};

struct inspection {
    const char *root;
    struct repository_facts *facts;
    struct git_settings global;
    struct text_list work_trees, git_directories; /* canonical; each is inspected once */
    size_t steps;
    bool incomplete;
    bool obscured; /* and `error` says by what */
    struct error *error;
};

static bool take_step(struct inspection *inspection)
{
    inspection->incomplete |=
        ++inspection->steps > STEP_LIMIT || inspection->facts->protect.count > PATTERN_LIMIT;
    return !inspection->incomplete;
}

static bool has_entry(const char *directory, const char *name)
{
    scoped_free char *path = paths_join(directory, name);
    struct stat status;
    return lstat(path, &status) == 0;
}

bool repository_is_git_directory(const char *path)
{
    return has_entry(path, "HEAD") && (has_entry(path, "objects") || has_entry(path, "commondir"));
}

static void add_trusted_alternates(struct text_list *patterns)
{
    for (size_t index = 0; index < ARRAY_LENGTH(trusted_alternates); index++)
        text_list_add(patterns, trusted_alternates[index]);
}

bool repository_always_protects(const char *path)
{
    scoped_path_rule_lists struct path_rule_lists lists = {0};
    struct error impossible;
    add_trusted_alternates(&lists.protect);
    scoped(path_rules_cleanup) struct path_rules *rules = path_rules_create(&lists, &impossible);
    return path_rules_match(rules, PATH_RULE_PROTECT, path);
}

bool repository_may_be_at(const char *path)
{
    scoped_free char *own = paths_join(path, ".git");
    struct stat status;
    return lstat(own, &status) == 0 || (errno != ENOENT && errno != ENOTDIR) ||
           repository_is_git_directory(path);
}

static void require_visible(struct inspection *inspection, const char *base, const char *path)
{
    scoped_free char *canonical = git_place_resolve(base, path);
    inspection->obscured |= !paths_check_visible(inspection->root, canonical, inspection->error);
}

static void protect(struct inspection *inspection, const char *base, const char *path,
                    const char *tail)
{
    scoped_free char *joined = paths_join(base, path);
    if (!take_step(inspection))
        return;
    require_visible(inspection, base, path);
    paths_cover(inspection->root, joined, tail, &inspection->facts->protect);
}

static void protect_hooks(struct inspection *inspection, const char *base, const char *path)
{
    static const char *const hook_names[] = {
        "pre-*",        "post-*",      "*-msg",
        "update",       "fsmonitor-*", "push-to-checkout",
        "proc-receive", "sendemail-*", "reference-transaction",
    };
    scoped_free char *hooks = git_place_resolve(base, path);
    protect(inspection, base, path, NULL);
    if (text_equal(hooks, inspection->root)) {
        for (size_t index = 0; index < ARRAY_LENGTH(hook_names); index++)
            protect(inspection, hooks, ".", hook_names[index]);
    }
    /* Husky's hooks, in .husky/_, do nothing but run their namesakes one level up. */
    if (text_equal(strrchr(hooks, '/'), "/_"))
        protect(inspection, hooks, "..", NULL);
    scoped_directory DIR *directory = opendir(hooks);
    for (struct dirent *entry;
         directory && (entry = readdir(directory)) && take_step(inspection);) {
        if (entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN)
            protect(inspection, hooks, entry->d_name, NULL);
    }
}

/* `base` is where hooks would run. Without one, only absolute paths lead anywhere. */
static void protect_programs(struct inspection *inspection, const struct git_settings *settings,
                             const char *base)
{
    for (size_t index = 0; index < settings->hook_paths.count; index++) {
        if (base || settings->hook_paths.items[index][0] == '/')
            protect_hooks(inspection, base, settings->hook_paths.items[index]);
    }
    for (size_t index = 0; index < settings->programs.count; index++) {
        if (base || settings->programs.items[index][0] == '/')
            protect(inspection, base, settings->programs.items[index], NULL);
    }
}

static void protect_files(struct inspection *inspection, const struct git_settings *settings)
{
    inspection->incomplete |= settings->incomplete;
    for (size_t index = 0; index < settings->files.count; index++)
        protect(inspection, "", settings->files.items[index], NULL);
}

static char *common_directory(const char *git_directory)
{
    scoped_free char *pointer = git_place_read_pointer(git_directory, "commondir", "");
    return git_place_resolve(git_directory, pointer ?: ".");
}

static void read_settings(const char *git_directory, struct git_settings *settings)
{
    scoped_free char *common = common_directory(git_directory);
    scoped_free char *shared = paths_join(common, "config");
    scoped_free char *own = paths_join(git_directory, "config.worktree");
    git_settings_read(settings, shared);
    git_settings_read(settings, own);
}

static void enqueue(struct inspection *inspection, struct text_list *queue, const char *base,
                    const char *path)
{
    scoped_free char *canonical = take_step(inspection) ? git_place_resolve(base, path) : NULL;
    if (canonical)
        text_list_add_once(queue, canonical);
}

static bool has_file(const char *directory, const char *name)
{
    scoped_free char *path = paths_join(directory, name);
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

/*
 * A submodule's name may have slashes, so its git directory lies at any depth. It is known by a
 * protected file: a guest could take HEAD away until the next start, or plant one further up.
 */
static void find_git_directories(struct inspection *inspection, const char *parent,
                                 const char *name, int depth)
{
    scoped_free char *path = paths_join(parent, name);
    require_visible(inspection, path, "config");
    if (depth > 0 && (has_file(path, "config") || has_file(path, "commondir"))) {
        enqueue(inspection, &inspection->git_directories, path, ".");
        return;
    }
    scoped_text_list struct text_list names = {0};
    struct error unreadable; /* to git as well */
    if (depth < MODULE_DEPTH_LIMIT)
        files_list(path, &names, &unreadable);
    for (size_t index = 0; index < names.count && take_step(inspection); index++)
        find_git_directories(inspection, path, names.items[index], depth + 1);
}

static void inspect_git_directory(struct inspection *inspection, const char *directory)
{
    for (size_t index = 0; index < ARRAY_LENGTH(control_files); index++) {
        scoped_free char *in_modules = text_format("**/%s", control_files[index]);
        protect(inspection, directory, control_files[index], NULL);
        protect(inspection, directory, "modules", in_modules);
    }
    protect_hooks(inspection, directory, "hooks");

    scoped_git_settings struct git_settings settings = {0};
    read_settings(directory, &settings);
    protect_files(inspection, &settings);
    /* The hooks of a push run here, as do all those of a bare repository. */
    protect_programs(inspection, &settings, directory);
    protect_programs(inspection, &inspection->global, directory);

    scoped_free char *common = git_place_read_pointer(directory, "commondir", "");
    scoped_free char *backlink = git_place_read_pointer(directory, "gitdir", "");
    if (common) {
        protect(inspection, directory, "gitdir", NULL);
        protect(inspection, directory, common, "config");
        enqueue(inspection, &inspection->git_directories, directory, common);
    }
    if (common && backlink && paths_below(directory, inspection->root)) {
        text_list_add(&inspection->facts->worktree_records, directory);
        text_list_add(&inspection->facts->worktree_links, backlink);
    }
    if (backlink || settings.work_tree)
        enqueue(inspection, &inspection->work_trees, directory,
                backlink ? dirname(backlink) : settings.work_tree);
    find_git_directories(inspection, directory, "modules", 0);
    find_git_directories(inspection, directory, "worktrees", 0);
}

struct superproject {
    struct inspection *inspection;
    const char *work_tree;
};

static void take_submodule(void *context, const char *key, bool qualified, const char *value)
{
    const struct superproject *superproject = context;
    struct inspection *inspection = superproject->inspection;
    if (qualified && text_equal(key, "submodule.path"))
        enqueue(inspection, &inspection->work_trees, superproject->work_tree, value);
}

static void inspect_work_tree(struct inspection *inspection, const char *work_tree)
{
    if (!paths_below(work_tree, inspection->root) && !paths_below(inspection->root, work_tree))
        return;
    scoped_free char *pointer = git_place_read_pointer(work_tree, ".git", "gitdir: ");
    scoped_free char *git_directory = git_place_resolve(work_tree, pointer ?: ".git");
    /* Git would enter a submodule that is not checked out as soon as it had a `.git`. */
    if (pointer || !has_entry(work_tree, ".git"))
        protect(inspection, work_tree, ".git", NULL);
    if (!files_exist(git_directory) && !pointer)
        return;
    protect(inspection, work_tree, pointer ?: ".git", "config");
    /* If `.git` is damaged, git tries the work tree itself as a bare repository. */
    protect(inspection, work_tree, "HEAD", NULL);
    enqueue(inspection, &inspection->git_directories, git_directory, ".");

    scoped_git_settings struct git_settings settings = {0};
    read_settings(git_directory, &settings);
    protect_programs(inspection, &settings, work_tree);
    protect_programs(inspection, &inspection->global, work_tree);

    scoped_free char *modules_path = paths_join(work_tree, ".gitmodules");
    scoped_free char *modules = git_config_load(modules_path);
    if (modules)
        git_config_visit(modules, take_submodule, &(struct superproject){inspection, work_tree});
}

/* Queues each repository at or above the root. Returns the git directory of the nearest. */
static char *find_enclosing(struct inspection *inspection)
{
    scoped_free char *path = text_copy(inspection->root);
    char *nearest = NULL;
    for (char *at = path; !text_equal(at, "/"); at = dirname(at)) {
        if (has_entry(at, ".git")) {
            scoped_free char *pointer = git_place_read_pointer(at, ".git", "gitdir: ");
            enqueue(inspection, &inspection->work_trees, at, ".");
            nearest = nearest ?: git_place_resolve(at, pointer ?: ".git");
        } else if (repository_is_git_directory(at)) {
            enqueue(inspection, &inspection->git_directories, at, ".");
            nearest = nearest ?: text_copy(at);
        }
    }
    return nearest;
}

/* For a directory of projects. To look any deeper would cost a walk of the tree. */
static void find_neighbours(struct inspection *inspection)
{
    scoped_directory DIR *directory = opendir(inspection->root);
    struct dirent *entry;
    for (int seen = 0; seen < NEIGHBOUR_LIMIT && directory && (entry = readdir(directory));
         seen++) {
        if ((entry->d_type != DT_DIR && entry->d_type != DT_UNKNOWN) ||
            text_equal(entry->d_name, ".."))
            continue;
        scoped_free char *path = paths_join(inspection->root, entry->d_name);
        if (has_entry(path, ".git"))
            enqueue(inspection, &inspection->work_trees, path, ".");
        else if (repository_is_git_directory(path))
            enqueue(inspection, &inspection->git_directories, path, ".");
    }
}

static void inspect_queued(struct inspection *inspection)
{
    size_t trees = 0;
    size_t directories = 0;
    while (!inspection->incomplete) {
        if (trees < inspection->work_trees.count)
            inspect_work_tree(inspection, inspection->work_trees.items[trees++]);
        else if (directories < inspection->git_directories.count)
            inspect_git_directory(inspection, inspection->git_directories.items[directories++]);
        else
            return;
    }
}

static void note_outside(const char *root, const char *git_directory,
                         struct repository_facts *facts)
{
    if (!has_entry(root, ".git") || !repository_is_git_directory(git_directory))
        return;
    scoped_free char *common = common_directory(git_directory);
    if (!paths_below(common, root) && repository_is_git_directory(common))
        text_list_add(&facts->outside, common);
    if (!paths_below(git_directory, root) && !paths_below(git_directory, common))
        text_list_add(&facts->outside, git_directory);
    facts->git_directory = text_copy(git_directory);
    facts->pointer = git_place_read_pointer(root, ".git", "gitdir: ") ?: text_copy(git_directory);
}

struct preference_reading {
    struct git_preferences *preferences;
    bool has_scope; /* the last record named one, and a setting comes next */
    bool users_own;
};

/* A repository's configuration may be a guest's work, so it cannot choose a file to be sent. */
static void take_preference(struct git_preferences *preferences, enum git_preference which,
                            const char *value, bool users_own)
{
    if (value && which < (users_own ? GIT_PREFERENCE_COUNT : GIT_EXCLUDES_FILE))
        git_preferences_set(preferences, which, value);
}

static bool take_record(void *context, const char *record)
{
    struct preference_reading *reading = context;
    reading->has_scope = !reading->has_scope;
    if (reading->has_scope) {
        reading->users_own = text_equal(record, "global") || text_equal(record, "system");
        return true;
    }
    const char *end = strchrnul(record, '\n');
    scoped_free char *key = text_format("%.*s", (int)(end - record), record);
    take_preference(reading->preferences, git_preference_named(key), end + (*end != '\0'),
                    reading->users_own);
    return true;
}

static void note_settings(struct inspection *inspection, const char *git_directory)
{
    static const char pattern[] = GIT_PREFERENCES_PATTERN;
    static const char *const query[] = {"config",       "-z",    "--show-scope",
                                        "--get-regexp", pattern, NULL};
    struct git_preferences *preferences = &inspection->facts->preferences;
    const struct git_settings *global = &inspection->global;
    scoped_git_settings struct git_settings local = {0};
    if (git_directory)
        read_settings(git_directory, &local);
    inspection->facts->names_work_tree = local.work_tree != NULL;
    for (size_t which = 0; which < GIT_PREFERENCE_COUNT; which++) {
        take_preference(preferences, which, global->preferences.values[which], true);
        take_preference(preferences, which, local.preferences.values[which], false);
    }
    if (git_directory && (local.conditional || global->conditional))
        git_query(inspection->root, query, take_record,
                  &(struct preference_reading){.preferences = preferences});
    git_preferences_locate(preferences);
    /* A guest that could put a link in the place of one would be sent whatever that leads to. */
    for (size_t which = GIT_EXCLUDES_FILE; which < GIT_PREFERENCE_COUNT; which++) {
        if (preferences->values[which])
            protect(inspection, "", preferences->values[which], NULL);
    }
}

bool repository_inspect(const char *directory, struct repository_facts *facts, struct error *error)
{
    scoped_free char *root = files_resolve(directory);
    if (!root)
        return failure_errno(error, "cannot inspect %s", directory);
    struct inspection inspection = {.root = root, .facts = facts, .error = error};
    protect(&inspection, root, "cordon.yaml", NULL);
    add_trusted_alternates(&facts->protect);
    git_settings_read_global(&inspection.global);
    protect_files(&inspection, &inspection.global);
    protect_programs(&inspection, &inspection.global, NULL);

    scoped_free char *git_directory = find_enclosing(&inspection);
    find_neighbours(&inspection);
    inspect_queued(&inspection);
    note_settings(&inspection, git_directory);
    if (git_directory)
        note_outside(root, git_directory, facts);

    git_settings_clear(&inspection.global);
    text_list_clear(&inspection.work_trees);
    text_list_clear(&inspection.git_directories);
    if (inspection.obscured)
        return false;
    return !inspection.incomplete ||
           failure(error,
                   "cannot protect the git configuration in %s: it has too many includes, hooks "
                   "or submodules; check it, or share a smaller directory",
                   root);
}

void repository_facts_clear(struct repository_facts *facts)
{
    text_list_clear(&facts->protect);
    text_list_clear(&facts->worktree_records);
    text_list_clear(&facts->worktree_links);
    text_list_clear(&facts->outside);
    git_preferences_clear(&facts->preferences);
    free(facts->git_directory);
    free(facts->pointer);
    *facts = (struct repository_facts){0};
}
