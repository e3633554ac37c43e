/*
 * Git says whether a rule matches. This file decides which repository to ask, and exempts what is
 * tracked. What it learnt of the directories above the last path is kept for the next.
 */
#include "vmm/host/project/ignores.h"

#include "vmm/base/path.h"
#include "vmm/base/threads.h"
#include "vmm/host/project/git_place.h"
#include "vmm/host/project/git_tracked.h"
#include "vmm/host/project/ignore_rules.h"
#include "vmm/host/project/paths.h"
#include "vmm/shared/packs/item.h"
#include "vmm/shared/paths/host.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

enum {
    AWAKE_LIMIT = 8, /* repositories that have processes running */
    SHORTCUT_DEPTH = 8,
};

/* A work tree, or the project if it is in none. */
struct scope {
    char *top;
    struct git_place place;
    struct ignore_rules *rules;
    struct git_tracked *tracked; /* NULL until it is needed */
};

/* A directory, as it bears on what is in it. */
struct level {
    size_t length; /* of its absolute path */
    struct scope *scope;
    enum presence presence;
    bool excluded; /* so that no rule can bring back what is in it */
    bool in_git_directory;
};

struct ignores {
    pthread_mutex_t lock;
    char *directory;
    void *scopes; /* for tsearch */
    struct scope *awake[AWAKE_LIMIT];
    size_t awakenings;

    char *last;           /* the absolute path of the last question */
    struct level *levels; /* on the way to it, from the project down */
    size_t depth;
};

struct ignores *ignores_open(const char *directory)
{
    struct ignores *ignores = allocate(1, sizeof *ignores);
    pthread_mutex_init(&ignores->lock, NULL);
    ignores->directory = text_copy(directory);
    return ignores;
}

static void scope_destroy(void *pointer)
{
    struct scope *scope = pointer;
    ignore_rules_destroy(scope->rules);
    if (scope->tracked)
        git_tracked_destroy(scope->tracked);
    git_place_clear(&scope->place);
    free(scope->top);
    free(scope);
}

void ignores_destroy(struct ignores *ignores)
{
    tdestroy(ignores->scopes, scope_destroy);
    pthread_mutex_destroy(&ignores->lock);
    free(ignores->directory);
    free(ignores->last);
    free(ignores->levels);
    free(ignores);
}

static int compare_scopes(const void *first, const void *second)
{
    return strcmp(((const struct scope *)first)->top, ((const struct scope *)second)->top);
}

/* NULL if it is no work tree, unless `anyway`. */
static struct scope *scope_at(struct ignores *ignores, char *top, bool anyway)
{
    struct scope wanted = {.top = top};
    struct scope **known = tfind(&wanted, &ignores->scopes, compare_scopes);
    if (known)
        return *known;
    if (!git_place_find(top, &wanted.place) && !anyway)
        return NULL;
    struct scope *scope = allocate(1, sizeof *scope);
    *scope = (struct scope){.top = text_copy(top), .place = wanted.place};
    scope->rules = ignore_rules_open(ignores->directory, scope->top, scope->place.own);
    if (!tsearch(scope, &ignores->scopes, compare_scopes))
        abort();
    return scope;
}

static void wake(struct ignores *ignores, struct scope *scope)
{
    for (size_t index = 0; index < AWAKE_LIMIT; index++) {
        if (ignores->awake[index] == scope)
            return;
    }
    struct scope **oldest = &ignores->awake[ignores->awakenings++ % AWAKE_LIMIT];
    if (*oldest)
        ignore_rules_rest((*oldest)->rules);
    *oldest = scope;
}

/* From here on, paths are absolute. */
static const char *within(const struct scope *scope, const char *path)
{
    return path + strlen(scope->top) + 1;
}

static bool matches_rules(struct ignores *ignores, struct scope *scope, const char *path,
                          bool is_directory, enum presence presence)
{
    wake(ignores, scope);
    return ignore_rules_match(scope->rules, within(scope, path), is_directory, presence);
}

static bool may_be_tracked(const struct ignores *ignores, struct scope *scope, const char *path)
{
    if (!scope->place.own)
        return false;
    scope->tracked = scope->tracked ?: git_tracked_load(ignores->directory, scope->place.own);
    return git_tracked_may_hold(scope->tracked, within(scope, path));
}

static void begin(struct ignores *ignores)
{
    if (ignores->levels)
        return;
    char *directory = ignores->directory;
    scoped_free char *top = git_place_enclosing(directory);
    struct scope *scope = top ? scope_at(ignores, top, false) : NULL;
    bool excluded = scope && !text_equal(top, directory) &&
                    matches_rules(ignores, scope, directory, true, PRESENT_DIRECTORY);
    /* A project in a directory that some outer repository ignores is no part of that one. */
    if (!scope || (excluded && !may_be_tracked(ignores, scope, directory))) {
        scope = scope_at(ignores, directory, true);
        excluded = false;
    }
    ignores->levels = allocate(ITEM_DEPTH_LIMIT + 1, sizeof *ignores->levels);
    ignores->levels[ignores->depth++] =
        (struct level){.length = strlen(directory), .scope = scope, .excluded = excluded};
}

static enum presence look_at(const struct level *parent, const char *path)
{
    struct stat status;
    if (parent->presence == PRESENT_LINK || parent->presence == BEYOND_LINK)
        return BEYOND_LINK;
    if (parent->presence != PRESENT_DIRECTORY || lstat(path, &status) < 0)
        return ABSENT;
    return S_ISDIR(status.st_mode)   ? PRESENT_DIRECTORY
           : S_ISLNK(status.st_mode) ? PRESENT_LINK
                                     : PRESENT_OTHER;
}

static bool is_git_directory(const struct level *parent, const char *path)
{
    return parent->in_git_directory || text_equal(path + parent->length + 1, ".git");
}

static bool is_excluded(struct ignores *ignores, const struct level *parent, const char *path,
                        bool is_directory)
{
    if (parent->excluded || is_git_directory(parent, path))
        return parent->excluded;
    return matches_rules(ignores, parent->scope, path, is_directory, look_at(parent, path));
}

static struct level enter(struct ignores *ignores, const struct level *parent, char *path)
{
    struct level level = {.length = strlen(path),
                          .scope = parent->scope,
                          .presence = look_at(parent, path),
                          .excluded = parent->excluded,
                          .in_git_directory = is_git_directory(parent, path)};
    /* Among missing directories this only saves questions, and each one costs its depth. */
    if (parent->presence == PRESENT_DIRECTORY || ignores->depth < SHORTCUT_DEPTH)
        level.excluded = is_excluded(ignores, parent, path, true);
    if (level.presence != PRESENT_DIRECTORY || level.in_git_directory ||
        (level.excluded && !may_be_tracked(ignores, level.scope, path)))
        return level;
    struct scope *nested = scope_at(ignores, path, false);
    if (nested) {
        level.scope = nested;
        level.excluded = false;
    }
    return level;
}

/* Returns the level of the path's parent. */
static const struct level *descend(struct ignores *ignores, char *path)
{
    size_t shared = 0;
    while (ignores->last && path[shared] && path[shared] == ignores->last[shared])
        shared++;
    while (ignores->depth > 1 && ignores->levels[ignores->depth - 1].length >= shared)
        ignores->depth--;
    struct level *level = &ignores->levels[ignores->depth - 1];
    for (char *slash; (slash = strchr(path + level->length + 1, '/')); *slash = '/') {
        *slash = '\0';
        level[1] = enter(ignores, level, path);
        level++;
        ignores->depth++;
    }
    text_replace(&ignores->last, path);
    return level;
}

bool ignores_match(struct ignores *ignores, const char *path, bool is_directory)
{
    if (strlen(path) >= PATH_MAX || path_depth(path) > ITEM_DEPTH_LIMIT || !fs_host_is_path(path))
        return false;
    scoped_free char *absolute = paths_join(ignores->directory, path);
    lock_for_scope(&ignores->lock);
    begin(ignores);
    const struct level *parent = descend(ignores, absolute);
    return is_excluded(ignores, parent, absolute, is_directory) &&
           !may_be_tracked(ignores, parent->scope, absolute);
}

bool ignores_is_in_repository(struct ignores *ignores)
{
    lock_for_scope(&ignores->lock);
    begin(ignores);
    return ignores->levels[0].scope->place.own;
}
