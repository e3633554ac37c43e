#include "vmm/host/review/files/selection.h"

#include <errno.h>
#include <string.h>

enum {
    NAMED_LIMIT = 10, /* paths in one message */
};

bool selection_add_path(struct selection *selection, const char *workspace, const char *path,
                        struct error *error)
{
    bool absolute = path[0] == '/';
    bool outside = !path[0] || (absolute && !path_is_within(path, workspace));
    scoped_free char *names = text_copy(absolute && !outside ? path + strlen(workspace) : path);
    scoped_free char *plain = text_copy("");
    for (char *rest = names; rest && !outside;) {
        const char *name = strsep(&rest, "/");
        outside = text_equal(name, "..");
        if (*name && !text_equal(name, ".")) {
            scoped_free char *directory = plain;
            plain = path_join(directory, name);
        }
    }
    if (outside) {
        error_set(error, "'%s' is not a path in %s; give it as `cordon diff` prints it", path,
                  workspace);
        error->code = EINVAL;
        return false;
    }
    text_list_add(&selection->paths, plain);
    return true;
}

static bool is_asked_for(const struct selection *selection, const struct change *change)
{
    if (change->declined || change->spared ||
        (change->class == CHANGE_IGNORED && !selection->ignored) ||
        (change->class == CHANGE_IN_GIT_DIRECTORY && !selection->git_directory))
        return false;
    for (size_t index = 0; index < selection->paths.count; index++) {
        if (path_is_within(change->path, selection->paths.items[index]))
            return true;
    }
    return selection->paths.count == 0;
}

static size_t count_selected_descendants(const struct change *change)
{
    size_t count = 0;
    for (size_t index = 1; index <= change->descendants; index++)
        count += change[index].selected;
    return count;
}

void selection_mark(const struct selection *selection, struct comparison *comparison)
{
    for (size_t index = comparison->count; index-- > 0;) {
        struct change *change = &comparison->changes[index];
        size_t below = count_selected_descendants(change);
        bool asked_for = is_asked_for(selection, change);
        if (S_ISDIR(change->after.mode))
            change->selected = below > 0 || (asked_for && !change_is_implied(change));
        else
            change->selected = asked_for && (change->after.mode || below == change->descendants);
    }
}

static bool check_path(const char *path, const struct comparison *comparison, struct error *error)
{
    const char *remedy =
        "paths start at the top of the workspace, as `cordon diff NAME --stat` lists them";
    if (text_list_contains(&comparison->doubtful, path))
        remedy = "it may have been half written when the sandbox stopped, so add --doubtful";
    for (size_t index = 0; index < comparison->count; index++) {
        const struct change *change = &comparison->changes[index];
        if (!path_is_within(change->path, path))
            continue;
        if (change->selected)
            return true;
        if (change->spared)
            remedy = "your file there is a hidden credential, which is never replaced";
        else if (change->class != CHANGE_ORDINARY)
            remedy = change->class == CHANGE_IGNORED ? "add --ignored for git-ignored files"
                                                     : "add --git-dir for the inside of .git";
    }
    return failure(error, "there are no changes to apply at %s; %s", *path ? path : ".", remedy);
}

static bool is_protected(const struct change *change)
{
    return change->protection && !change_is_implied(change);
}

static bool is_obstructed(const struct change *change)
{
    return change->occupied || (version_has_contents(&change->after) &&
                                count_selected_descendants(change) < change->descendants);
}

static bool is_conflict(const struct change *change)
{
    return change->conflict && !change->settled;
}

static bool is_unresolved(const struct change *change)
{
    return change->unresolved;
}

/* Fails if any selected change is `unfit`. */
static bool refuse(const struct comparison *comparison, bool (*unfit)(const struct change *),
                   const char *reason, const char *remedy, struct error *error)
{
    size_t count = 0;
    for (size_t index = 0; index < comparison->count; index++) {
        const struct change *change = &comparison->changes[index];
        if (!change->selected || !unfit(change) || ++count > NAMED_LIMIT)
            continue;
        if (count == 1)
            error_set(error, "nothing was applied, because %s", reason);
        scoped_free char *path = path_printable(change->path);
        error_append(error, "%s %.160s", count == 1 ? ":" : ",", path);
    }
    if (count > NAMED_LIMIT)
        error_append(error, " and %zu more, which `cordon diff` names", count - NAMED_LIMIT);
    if (count > 0)
        error_append(error, "; %s", remedy);
    return count == 0;
}

bool selection_check_paths(const struct selection *selection, const struct comparison *comparison,
                           struct error *error)
{
    for (size_t index = 0; index < selection->paths.count; index++) {
        if (!check_path(selection->paths.items[index], comparison, error))
            return false;
    }
    return true;
}

bool selection_check(const struct comparison *comparison, const char *name, bool with_markers,
                     struct error *error)
{
    bool any_markable = false;
    for (size_t index = 0; index < comparison->count; index++) {
        const struct change *change = &comparison->changes[index];
        any_markable |= change->selected && is_conflict(change) && !change->unmarkable;
    }
    scoped_free char *remedy =
        with_markers || !any_markable
            ? text_copy("markers cannot show those, so name the other paths, or let the "
                        "sandbox's changes win with --force")
            : text_format("run `cordon sync %s` and have them resolved in the sandbox, or "
                          "pass --conflict-markers and resolve them here; with --force "
                          "the sandbox's changes win",
                          name);
    return refuse(comparison, is_protected, "these paths are protected",
                  "name the paths to apply, or undo these changes in the sandbox", error) &&
           refuse(comparison, is_unresolved, "a sync's conflicts are not resolved in",
                  "have the markers taken out in the sandbox, or pass --conflict-markers to apply "
                  "them too",
                  error) &&
           refuse(comparison, is_obstructed, "the host has files that must stay at",
                  "move them away, or add --ignored if git ignores them", error) &&
           refuse(comparison, is_conflict, "of a conflict with changes on the host", remedy, error);
}

static const struct change *next_selected(const struct comparison *comparison, size_t *index)
{
    while (*index < comparison->count) {
        const struct change *change = &comparison->changes[(*index)++];
        if (change->selected)
            return change;
    }
    return NULL;
}

bool selection_find_difference(const struct comparison *first, const struct comparison *second,
                               const char **path, struct error *error)
{
    *path = NULL;
    for (size_t left = 0, right = 0; !*path;) {
        const struct change *one = next_selected(first, &left);
        const struct change *other = next_selected(second, &right);
        if (!one && !other)
            break;
        int order = !one ? 1 : !other ? -1 : path_compare(one->path, other->path);
        bool equal = false;
        if (order == 0 && !version_compare(&one->after, &other->after, &equal, error))
            return false;
        if (!equal)
            *path = (order > 0 ? other : one)->path;
    }
    return true;
}
