#include "vmm/host/review/relatives.h"

#include <errno.h>

#include "vmm/base/path.h"
#include "vmm/host/branch/branch.h"
#include "vmm/host/saves/branch_open.h"
#include "vmm/shared/packs/holdings.h"
#include "vmm/shared/paths/rules.h"

/* In the step, before an ancestor's identifier: each path and item that its base has taken. */
#define TAKEN_PREFIX "taken."

enum {
    TAKEN_SIZE_LIMIT = 1 << 30,
    WANTED_LIMIT = 8192, /* paths; beyond it all the guest's files are fetched */
    NANOSECONDS_PER_MILLISECOND = 1000000,
};

/* The fork's base on either side of the apply. */
struct applied {
    const struct undo_step *step;
    struct base own; /* the step's, with the roots from before */
    struct roots after;
};

struct relative {
    struct sandbox sandbox;
    struct base base;
};

#define RELATIVE_CLOSED ((struct relative){SANDBOX_CLOSED, BASE_CLOSED})

static void relative_close(struct relative *relative)
{
    base_close(&relative->base);
    sandbox_close(&relative->sandbox);
}

static void applied_close(struct applied *applied)
{
    base_close(&applied->own);
}

static bool is_in_project(const struct sandbox *sandbox, const struct applied *applied)
{
    return sandbox->specification.pinned &&
           text_equal(sandbox->specification.workspace, applied->step->workspace);
}

static bool relative_lock(struct relative *relative, struct error *error)
{
    return sandbox_relock(&relative->sandbox, SANDBOX_CHANGE, error) &&
           branch_open(&relative->sandbox, &relative->base, error);
}

/*
 * Gives its base these items, whose bytes are in `from`. What a diff showed there counts as shown
 * no longer, since from another base it would be another change.
 */
static bool move_base(struct relative *relative, const struct edits *items, struct packs *from,
                      struct item *next, struct error *error)
{
    struct base *base = &relative->base;
    scoped_edits struct edits edits = {0};
    scoped_edits struct edits shown = {0};
    scoped(path_rules_cleanup) struct path_rules *rules =
        path_rules_create(&relative->sandbox.specification.rules, error);
    for (size_t index = 0; rules && index < items->count; index++) {
        const struct edit *edit = &items->items[index];
        struct item item = edit->item;
        item.inode = item.flags = 0;
        if (path_rules_match(rules, PATH_RULE_DENY, edit->path))
            continue;
        if (S_ISDIR(item.mode))
            item = (struct item){.mode = item.mode};
        else if (item.mode && from != base->packs &&
                 !pack_copy_file(base->packer, from, &item, error))
            return false;
        edits_add(&edits, edit->path, &item);
        if (!S_ISDIR(item.mode))
            edits_add(&shown, edit->path, &item);
    }
    *next = base->roots.base;
    return rules && edits_apply(&edits, base->packer, next, error) &&
           (!base->roots.shown.mode ||
            edits_apply(&shown, base->packer, &base->roots.shown, error));
}

static bool record_base(struct base *base, const struct item *next, struct error *error)
{
    /* Either would put another base in this one's place when it is concluded. */
    if (base->roots.delivery || base->roots.applying.mode)
        return failure(error, "a sync or an apply of it was interrupted");
    base->roots.applying = *next;
    roots_conclude_apply(&base->roots);
    return base_write(base, DURABILITY_POWER, error);
}

/*
 * Whether a file of `parent` was already so when `fork` was made. Any write, rename or link gives
 * it a new time of change, but a rollback can bring in one from a line that the fork never saw.
 */
static bool is_older_than(const struct item *item, const struct sandbox *parent,
                          const struct sandbox *fork)
{
    return parent->rewound_at < fork->forked_at && item->mode && !S_ISDIR(item->mode) &&
           (item->flags & ITEM_GUEST) && item->changed > 0 &&
           item->changed / NANOSECONDS_PER_MILLISECOND < fork->forked_at;
}

static bool is_alike(const struct item *first, const struct item *second)
{
    return item_same(first, second) || (S_ISDIR(first->mode) && S_ISDIR(second->mode));
}

struct search {
    const struct base *base; /* the ancestor's, just read */
    const struct sandbox *ancestor, *fork;
    struct edits *inherited;
};

static bool consider(void *context, const char *path, const struct item *before,
                     const struct item *after, struct error *error)
{
    const struct search *search = context;
    const struct base *base = search->base;
    struct item old, own;
    if (!packs_find(base->packs, &base->roots.base, path, &old, error) ||
        !packs_find(base->packs, &base->roots.guest, path, &own, error))
        return false;
    bool is_known = !((before->flags | after->flags | own.flags) & ITEM_SIGNIFICANT) &&
                    !(own.flags & (ITEM_UNFETCHED | ITEM_UNFINISHED | ITEM_DROPPED));
    if (is_known && !path_is_in_git(path) && item_same(&old, before) && !is_alike(&own, before) &&
        (is_alike(&own, after) || is_older_than(&own, search->ancestor, search->fork)))
        edits_add(search->inherited, path, &own);
    return true;
}

static bool note_taken(void *note, const char *path, const struct item *before,
                       const struct item *after, struct error *error)
{
    (void)error;
    if (!is_alike(before, after)) {
        wire_put_text(note, path);
        wire_put_raw(note, after, sizeof *after);
    }
    return true;
}

static char *note_path(const struct applied *applied, const char *identifier)
{
    return text_format("%s/" TAKEN_PREFIX "%s", applied->step->entry.path, identifier);
}

/* Fills `inherited` with the changes that came to `fork` from it, and have been applied. */
static bool tell_ancestor(struct relative *ancestor, const struct sandbox *fork,
                          const struct applied *applied, struct edits *inherited,
                          struct error *error)
{
    struct base *base = &ancestor->base;
    const struct item *before = &applied->own.roots.base, *after = &applied->after.base;
    scoped_text_list struct text_list paths = {0};
    struct overlay_state state;
    struct search search = {base, &ancestor->sandbox, fork, inherited};
    if (!packs_list_differences(applied->own.packs, before, after, &paths, error) ||
        !relative_lock(ancestor, error))
        return false;
    /* Only a whole reading of one that is not running is remembered. */
    bool is_selective =
        paths.count <= WANTED_LIMIT && sandbox_state(&ancestor->sandbox) == SANDBOX_RUNNING;
    if (!branch_read(&ancestor->sandbox, base, is_selective ? &paths : NULL, &state, error) ||
        !packs_walk_differences(applied->own.packs, before, after, consider, &search, error))
        return false;
    if (inherited->count == 0)
        return true;

    struct item next;
    scoped_writer struct wire_writer note = {0};
    scoped_free char *path = note_path(applied, ancestor->sandbox.identifier);
    return move_base(ancestor, inherited, base->packs, &next, error) &&
           packs_walk_differences(base->packs, &base->roots.base, &next, note_taken, &note,
                                  error) &&
           files_replace(path, note.data, note.size, DURABILITY_POWER, error) &&
           record_base(base, &next, error);
}

/* It is not read, as there may be hundreds. Its last reading stands in where a time cannot tell. */
static bool tell_sibling(struct relative *sibling, const struct relative *parent,
                         const struct applied *applied, const struct edits *inherited,
                         struct error *error)
{
    struct base *base = &sibling->base;
    scoped_edits struct edits shared = {0};
    if (!relative_lock(sibling, error))
        return false;
    for (const struct edit *edit = inherited->items; edit < inherited->items + inherited->count;
         edit++) {
        struct item before, old, own;
        if (!packs_find(applied->own.packs, &applied->own.roots.base, edit->path, &before, error) ||
            !packs_find(base->packs, &base->roots.base, edit->path, &old, error) ||
            !packs_find(base->packs, &base->roots.guest, edit->path, &own, error))
            return false;
        if (item_same(&old, &before) &&
            (is_older_than(&edit->item, &parent->sandbox, &sibling->sandbox) ||
             (base->roots.guest.mode && is_alike(&own, &edit->item))))
            edits_add(&shared, edit->path, &edit->item);
    }
    struct item next;
    return shared.count == 0 || (move_base(sibling, &shared, parent->base.packs, &next, error) &&
                                 record_base(base, &next, error));
}

static void report(const struct sandbox *relative, const struct error *error)
{
    if (error->code != ENOENT)
        runtime_notify(relative->runtime,
                       "%s may still count some of these changes as its own (%s); `cordon sync %s` "
                       "ends that",
                       relative->name, error->message, relative->name);
}

static const char *parent_of(const struct sandbox *sandbox)
{
    const struct text_list *ancestors = &sandbox->ancestors;
    return sandbox->forked_at && ancestors->count ? ancestors->items[ancestors->count - 1] : NULL;
}

/* A discard on either side drops what they had in common. */
static bool inherits_from(const struct sandbox *fork, const struct sandbox *parent,
                          const struct applied *applied)
{
    return text_equal(parent_of(fork), parent->identifier) && is_in_project(fork, applied) &&
           is_in_project(parent, applied) &&
           fork->specification.branch_number == parent->specification.branch_number;
}

static void tell_family(struct relative *parent, const struct sandbox *fork,
                        const struct applied *applied)
{
    scoped_edits struct edits inherited = {0};
    scoped_text_list struct text_list names = {0};
    struct error error;
    bool told = tell_ancestor(parent, fork, applied, &inherited, &error);
    sandbox_unlock(&parent->sandbox);
    if (!told)
        report(&parent->sandbox, &error);
    else if (inherited.count > 0)
        store_list(fork->runtime, SHELF_SANDBOXES, &names, &error);
    for (size_t index = 0; index < names.count; index++) {
        scoped(relative_close) struct relative other = RELATIVE_CLOSED;
        if (sandbox_open(&other.sandbox, fork->runtime, names.items[index], SANDBOX_PEEK, &error) &&
            !text_equal(other.sandbox.identifier, fork->identifier) &&
            inherits_from(&other.sandbox, &parent->sandbox, applied) &&
            !tell_sibling(&other, parent, applied, &inherited, &error))
            report(&other.sandbox, &error);
    }
}

static void tell_ancestors(const struct sandbox *fork, const struct applied *applied)
{
    scoped(relative_close) struct relative parent = RELATIVE_CLOSED;
    scoped_free char *name =
        parent_of(fork) ? sandbox_find_name(fork->runtime, parent_of(fork), fork->parent) : NULL;
    struct error gone;
    if (!name || !sandbox_open(&parent.sandbox, fork->runtime, name, SANDBOX_PEEK, &gone) ||
        !inherits_from(fork, &parent.sandbox, applied) ||
        parent.sandbox.ancestors.count >= fork->ancestors.count)
        return;
    tell_family(&parent, fork, applied);
    base_close(&parent.base);
    tell_ancestors(&parent.sandbox, applied);
}

void relatives_note_apply(const struct sandbox *fork, const struct undo_step *step)
{
    scoped(applied_close) struct applied applied = {step, .own = BASE_CLOSED};
    struct error purged;
    if (parent_of(fork) && undo_step_open_roots(step, &applied.own, &applied.after, &purged))
        tell_ancestors(fork, &applied);
}

/*
 * One that has since followed the host has the fork's version, which it must not give up for the
 * old one when it next follows. So that becomes its own change too.
 */
static bool give_back(struct relative *relative, const struct applied *applied,
                      const char *ancestor, struct error *error)
{
    struct base *base = &relative->base;
    struct packs *packs = applied->own.packs;
    scoped_free char *file = note_path(applied, ancestor);
    scoped_writer struct wire_writer note = {0};
    scoped_edits struct edits earlier = {0};
    if (!files_read(file, TAKEN_SIZE_LIMIT, &note, error))
        return error->code == ENOENT;
    if (!base->packs && !relative_lock(relative, error))
        return error->code == ENOENT;
    for (struct wire_reader reader = wire_reader_of(note.data, note.size); reader.size > 0;) {
        const char *path = wire_get_text(&reader);
        struct item taken, before, after, present;
        wire_get_raw(&reader, &taken, sizeof taken);
        if (reader.failed)
            return failure(error, "%s is damaged; delete it", file);
        if (!packs_find(packs, &applied->own.roots.base, path, &before, error) ||
            !packs_find(packs, &applied->after.base, path, &after, error) ||
            !packs_find(base->packs, &base->roots.base, path, &present, error))
            return false;
        if ((item_same(&present, &taken) || item_same(&present, &after)) &&
            !is_alike(&present, &before))
            edits_add(&earlier, path, &before);
    }
    struct item next;
    return earlier.count == 0 ||
           (move_base(relative, &earlier, packs, &next, error) && record_base(base, &next, error));
}

bool relatives_note_undo(struct runtime *runtime, const struct undo_step *step, struct error *error)
{
    scoped(applied_close) struct applied applied = {step, .own = BASE_CLOSED};
    scoped_text_list struct text_list files = {0};
    scoped_text_list struct text_list names = {0};
    bool any = false;
    if (!files_list(step->entry.path, &files, error))
        return false;
    for (size_t index = 0; index < files.count; index++)
        any |= text_starts_with(files.items[index], TAKEN_PREFIX);
    if (any && !(undo_step_open_roots(step, &applied.own, &applied.after, error) &&
                 store_list(runtime, SHELF_SANDBOXES, &names, error)))
        return false;

    for (size_t index = 0; index < names.count; index++) {
        scoped(relative_close) struct relative relative = RELATIVE_CLOSED;
        const struct sandbox *sandbox = &relative.sandbox;
        if (!sandbox_open(&relative.sandbox, runtime, names.items[index], SANDBOX_PEEK, error) ||
            text_equal(sandbox->identifier, step->identifier) || !is_in_project(sandbox, &applied))
            continue;
        scoped_text_list struct text_list line = {0};
        text_list_extend(&line, &sandbox->ancestors);
        text_list_add(&line, sandbox->identifier);
        for (size_t member = 0; member < line.count; member++) {
            if (!give_back(&relative, &applied, line.items[member], error)) {
                error_prefix(error, "cannot give %s its changes back", sandbox->name);
                error_append(error, "; run `cordon sync %s`, and try again", sandbox->name);
                return false;
            }
        }
    }
    return true;
}
