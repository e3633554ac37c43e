#include "vmm/host/branch/branch_denials.h"

#include <fcntl.h>

#include "vmm/base/path.h"
#include "vmm/host/branch/branch.h"
#include "vmm/host/grants/hidden_files.h"
#include "vmm/host/grants/shares.h"
#include "vmm/host/sandbox/share_rules.h"

bool branch_denials_note(struct sandbox *sandbox, struct error *error)
{
    scoped_base struct base base = BASE_CLOSED;
    if (!sandbox->denies_more)
        return true;
    if (!hidden_files_screen_base(sandbox, error) || !base_open(&base, sandbox, error))
        return false;
    base.roots.flags |= ROOTS_STALE | ROOTS_DENIES_MORE;
    return base_write(&base, DURABILITY_POWER, error);
}

struct search {
    const struct base *base;
    struct path_rules *rules;
    struct tracking *tracking; /* NULL if the project has gone */
    struct text_list paths;
};

static void search_clear(struct search *search)
{
    path_rules_cleanup(&search->rules);
    tracking_cleanup(&search->tracking);
    text_list_clear(&search->paths);
}

/* The overlay cannot enter a denied directory that it has to look up in the lower layer too. */
static bool is_within_reach(const struct search *search, const char *path, bool *reachable,
                            struct error *error)
{
    scoped_free char *parent = path_parent(path);
    *reachable = !path_rules_match(search->rules, PATH_RULE_DENY, parent);
    if (*reachable)
        return true;
    while (path_rules_match(search->rules, PATH_RULE_DENY, parent)) {
        scoped_free char *denied = parent;
        parent = path_parent(denied);
    }
    struct item lower;
    if (!packs_find(search->base->packs, &search->base->roots.lower, parent, &lower, error))
        return false;
    *reachable = !lower.mode;
    return true;
}

static bool is_withheld(const struct search *search, const char *path)
{
    return path_rules_match(search->rules, PATH_RULE_DENY, path) ||
           (search->tracking && credential_is_hidden(classifier_judge_path(
                                    tracking_classifier(search->tracking), path)));
}

static bool list_denied(void *context, const char *path, const struct item *lower,
                        const struct item *base, struct error *error)
{
    (void)lower;
    struct search *search = context;
    bool reachable = false;
    if (base->mode && !S_ISDIR(base->mode) && !item_is_through(base) && is_withheld(search, path) &&
        !is_within_reach(search, path, &reachable, error))
        return false;
    if (reachable)
        text_list_add(&search->paths, path);
    return true;
}

static bool list_removals(struct base *base, const struct text_list *paths, struct edits *removals,
                          struct error *error)
{
    for (size_t index = 0; index < paths->count; index++) {
        struct item given, present;
        if (!packs_find(base->packs, &base->roots.base, paths->items[index], &given, error) ||
            !packs_find(base->packs, &base->roots.guest, paths->items[index], &present, error))
            return false;
        if (item_same(&given, &present))
            edits_add(removals, paths->items[index], &(struct item){0});
    }
    return true;
}

bool branch_denials_withdraw(struct sandbox *sandbox, struct base *base, struct error *error)
{
    const struct specification *specification = &sandbox->specification;
    struct roots *roots = &base->roots;
    scoped(search_clear) struct search search = {.base = base};
    scoped_path_rule_lists struct path_rule_lists lists = {0};
    if (!share_rules_for_reading(specification, specification->workspace, &lists, error) ||
        !(search.rules = path_rules_create(&lists, error)) ||
        (shares_has_workspace(specification) &&
         !(search.tracking = hidden_files_open(sandbox, specification->workspace, error))))
        return false;
    path_rules_locate(search.rules, AT_FDCWD, specification->workspace);
    if (!packs_walk_differences(base->packs, &roots->lower, &roots->base, list_denied, &search,
                                error))
        return false;
    if (search.paths.count == 0)
        return true;

    struct overlay_state state;
    scoped_edits struct edits removals = {0};
    if (!branch_read(sandbox, base, NULL, &state, error) ||
        !list_removals(base, &search.paths, &removals, error))
        return false;
    /* They leave the base too. Otherwise they would be the guest's deletions once the rule went. */
    roots->next_base = roots->base;
    roots->next_shown = roots->shown;
    return edits_apply(&removals, base->packer, &roots->next_base, error) &&
           (!roots->shown.mode ||
            edits_apply(&removals, base->packer, &roots->next_shown, error)) &&
           branch_deliver(sandbox, base, &removals, &state, false, error);
}
