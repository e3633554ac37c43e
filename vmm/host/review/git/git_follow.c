/*
 * Each change is made to the guest's side and to the base's in the same way, so that the two stay
 * the same for as long as the guest does nothing.
 */
#include "vmm/host/review/git/git_follow.h"

#include <string.h>

#include "vmm/base/path.h"
#include "vmm/host/reader/reader.h"
#include "vmm/host/review/git/git_supply.h"

static const struct item absent;

/* One side, as it is changed. */
struct revision {
    const struct git_side *side;
    struct edits edits;
    struct text_list unpacked; /* references to take out of packed-refs */
};

struct follower {
    struct git_follow *follow;
    const struct git_sides *sides;
    struct revision base, guest;
};

static void follower_clear(struct follower *follower)
{
    edits_clear(&follower->base.edits);
    edits_clear(&follower->guest.edits);
    text_list_clear(&follower->base.unpacked);
    text_list_clear(&follower->guest.unpacked);
}

static struct item find(const struct follower *follower, const struct git_side *side,
                        const char *path)
{
    return git_file_find(follower->sides->packs, &side->directory, path);
}

static void give(struct follower *follower, const char *path, const struct item *item)
{
    edits_add(&follower->guest.edits, path, item);
    edits_add(&follower->base.edits, path, item);
}

static bool put_text(const struct follower *follower, struct revision *revision, const char *path,
                     const void *bytes, size_t size, struct error *error)
{
    struct item item = {.mode = S_IFREG | 0644};
    if (!packer_put_bytes(follower->follow->packer, bytes, size, &item, error))
        return false;
    edits_add(&revision->edits, path, &item);
    return true;
}

/* A `value` of NULL deletes it. */
static bool set_reference(const struct follower *follower, struct revision *revision,
                          const char *name, const char *value, struct error *error)
{
    const struct git_ref *present = git_refs_find(&revision->side->refs, name);
    if (text_equal(present ? present->value : NULL, value))
        return true;
    if (value) {
        scoped_free char *line = text_format("%s\n", value);
        return put_text(follower, revision, name, line, strlen(line), error);
    }
    scoped_free char *log = path_join("logs", name);
    if (S_ISREG(find(follower, revision->side, log).mode))
        edits_add(&revision->edits, log, &absent);
    if (present && present->is_loose)
        edits_add(&revision->edits, name, &absent);
    if (present && present->is_packed)
        text_list_add(&revision->unpacked, name);
    return true;
}

static bool rewrite_packed(const struct follower *follower, struct revision *revision,
                           struct error *error)
{
    struct text_list *names = &revision->unpacked;
    if (names->count == 0)
        return true;
    text_list_sort(names);
    struct packs *packs = follower->sides->packs;
    scoped_writer struct wire_writer question = {0};
    wire_put_item(&question, &revision->side->directory);
    wire_put_text_list(&question, names);
    const struct wire_reader kept =
        reader_ask(packs, ASK_PACKED_REFS_WITHOUT, &question,
                   find(follower, revision->side, "packed-refs").size + 1);
    return reader_check(packs, error) &&
           put_text(follower, revision, "packed-refs", kept.data, kept.size, error);
}

static bool set_in_both(struct follower *follower, const char *name, const char *value,
                        struct error *error)
{
    return set_reference(follower, &follower->guest, name, value, error) &&
           set_reference(follower, &follower->base, name, value, error);
}

static bool offer_branches(struct follower *follower, struct error *error)
{
    const struct git_refs *host = &follower->sides->host.refs, *base = &follower->sides->base.refs;
    for (size_t index = 0; index < base->count; index++) {
        const char *name = base->items[index].name;
        if (!text_starts_with(name, GIT_HOST_BRANCHES))
            continue;
        scoped_free char *branch = text_format(GIT_BRANCHES "%s", name + strlen(GIT_HOST_BRANCHES));
        if (!git_refs_resolve(host, branch) && !set_in_both(follower, name, NULL, error))
            return false;
    }
    for (size_t index = 0; index < host->count; index++) {
        const char *branch = host->items[index].name;
        const char *commit = git_refs_resolve(host, branch);
        if (!commit || !text_starts_with(branch, GIT_BRANCHES))
            continue;
        scoped_free char *name = text_format(GIT_HOST_BRANCHES "%s", branch + strlen(GIT_BRANCHES));
        if (!set_in_both(follower, name, commit, error))
            return false;
    }
    return true;
}

static bool follow_reference(struct follower *follower, const char *name, struct error *error)
{
    const struct git_sides *sides = follower->sides;
    const char *base = git_refs_value(&sides->base.refs, name);
    const char *guest = git_refs_value(&sides->guest.refs, name);
    const char *host = git_refs_value(&sides->host.refs, name);
    if (text_starts_with(name, GIT_HOST_BRANCHES))
        return true;
    bool is_head = text_equal(name, "HEAD") ||
                   text_equal(name, git_ref_target(git_refs_value(&sides->host.refs, "HEAD")));
    /* What the guest has fetched stays, and what it has deleted does until the host moves it. */
    bool follows = is_head || text_equal(guest, base) ||
                   (guest ? git_work_is_kept_in(name) : !text_equal(host, base));
    if (follows && !text_equal(guest, host)) {
        follower->follow->moves_head |= is_head;
        /* The stash is its log. */
        const struct item log = find(follower, &sides->host, "logs/refs/stash");
        if (text_equal(name, "refs/stash"))
            give(follower, "logs/refs/stash", &log);
    }
    return (!follows || set_reference(follower, &follower->guest, name, host, error)) &&
           set_reference(follower, &follower->base, name, host, error);
}

static bool follow_references(struct follower *follower, struct error *error)
{
    const struct git_refs *host = &follower->sides->host.refs, *base = &follower->sides->base.refs;
    for (size_t index = 0; index < base->count; index++) {
        if (!git_refs_find(host, base->items[index].name) &&
            !follow_reference(follower, base->items[index].name, error))
            return false;
    }
    for (size_t index = 0; index < host->count; index++) {
        if (!follow_reference(follower, host->items[index].name, error))
            return false;
    }
    return true;
}

/* An index that stages the same is left alone, with the stat data that the guest has put in it. */
static void follow_index(struct follower *follower)
{
    const struct git_sides *sides = follower->sides;
    const struct item index = find(follower, &sides->host, "index");
    if (!git_staged_same(sides->packs, &sides->guest.directory, &sides->host.directory))
        follower->follow->moves_head = true;
    if (follower->follow->moves_head)
        give(follower, "index", &index);
    else if (!git_staged_same(sides->packs, &sides->base.directory, &sides->host.directory))
        edits_add(&follower->base.edits, "index", &index);
}

static bool is_followed_as_file(const char *path)
{
    static const char *const others[] = {"objects", "lfs",   "refs",   "packed-refs",
                                         "HEAD",    "index", "shallow"};
    for (size_t index = 0; index < ARRAY_LENGTH(others); index++) {
        if (path_is_within(path, others[index]))
            return false;
    }
    return true;
}

/* Configuration, logs, the state of a merge and the like: the guest's own edits win. */
static bool follow_file(void *context, const char *path, const struct item *base,
                        const struct item *host, struct error *error)
{
    (void)error;
    struct follower *follower = context;
    const struct git_sides *sides = follower->sides;
    bool is_lfs = path_is_within(path, "lfs/objects") && S_ISREG(host->mode);
    if (!is_lfs && (follower->follow->keeps_head || !is_followed_as_file(path) ||
                    (S_ISDIR(base->mode) && S_ISDIR(host->mode))))
        return true;
    const struct item guest = find(follower, &sides->guest, path);
    if (item_same(&guest, host))
        edits_add(&follower->base.edits, path, host);
    else if (is_lfs && S_ISREG(guest.mode) && guest.size == host->size)
        return true;
    else if (item_same(&guest, base) &&
             !git_file_is_blocked(sides->packs, &sides->guest.directory, path))
        give(follower, path, host);
    return true;
}

/* The guest keeps its older objects, so the commits at which those stop must stay listed too. */
static bool follow_shallow(struct follower *follower, struct revision *revision,
                           struct error *error)
{
    const struct git_sides *sides = follower->sides;
    const struct item host = find(follower, &sides->host, "shallow");
    const struct item base = find(follower, &sides->base, "shallow");
    const struct item own = find(follower, revision->side, "shallow");
    if (!host.mode && base.mode && item_same(&own, &base))
        edits_add(&revision->edits, "shallow", &absent);
    if (!host.mode || item_same(&host, &base))
        return true;

    scoped_writer struct wire_writer question = {0};
    wire_put_item(&question, &own);
    wire_put_item(&question, &host);
    const struct wire_reader merged = reader_ask(sides->packs, ASK_SHALLOW_UNION, &question,
                                                 2 * (size_t)READER_GIT_LIST_LIMIT + 1);
    return reader_check(sides->packs, error) &&
           (merged.size == 0 || (own.size == merged.size && S_ISREG(own.mode)) ||
            put_text(follower, revision, "shallow", merged.data, merged.size, error));
}

/* The base must be a whole repository too, whatever the guest holds: a discard returns to it. */
static bool supply_base(struct follower *follower, struct error *error)
{
    struct git_sides sides = *follower->sides;
    scoped_edits struct edits files = {0};
    sides.guest = sides.base;
    if (!git_supply_objects(&sides, follower->follow->packer, follower->follow->scratch, &files,
                            error))
        return false;
    for (size_t index = 0; index < files.count; index++)
        give(follower, files.items[index].path, &files.items[index].item);
    return true;
}

/* The guest may have pruned objects that the base has. */
static bool supply_guest(struct follower *follower, struct error *error)
{
    struct git_follow *follow = follower->follow;
    struct git_sides sides = *follower->sides;
    const struct item given = find(follower, &sides.base, "objects");
    const struct item held = find(follower, &sides.guest, "objects");
    scoped_edits struct edits files = {0};
    sides.guest.directory = follow->guest;
    return item_same(&given, &held) ||
           (packer_flush(follow->packer, error) &&
            git_supply_objects(&sides, follow->packer, follow->scratch, &files, error) &&
            edits_apply(&files, follow->packer, &follow->guest, error));
}

bool git_follow_host(struct git_follow *follow, struct error *error)
{
    const struct git_sides *sides = follow->sides;
    scoped(follower_clear) struct follower follower = {
        follow, sides, {.side = &sides->base}, {.side = &sides->guest}};
    follow->base = sides->base.directory;
    follow->guest = sides->guest.directory;
    if (!packs_walk_differences(sides->packs, &sides->base.directory, &sides->host.directory,
                                follow_file, &follower, error) ||
        !offer_branches(&follower, error) ||
        (!follow->keeps_head && !follow_references(&follower, error)))
        return false;
    if (!follow->keeps_head)
        follow_index(&follower);
    if (!follow_shallow(&follower, &follower.guest, error) ||
        !follow_shallow(&follower, &follower.base, error) ||
        !rewrite_packed(&follower, &follower.guest, error) ||
        !rewrite_packed(&follower, &follower.base, error))
        return false;
    /* Objects are of use only once something names them, so a mere repack costs nothing. */
    return follower.guest.edits.count + follower.base.edits.count == 0 ||
           (supply_base(&follower, error) &&
            edits_apply(&follower.guest.edits, follow->packer, &follow->guest, error) &&
            edits_apply(&follower.base.edits, follow->packer, &follow->base, error) &&
            supply_guest(&follower, error));
}
