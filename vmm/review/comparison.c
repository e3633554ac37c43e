#include "vmm/review/comparison.h"

#include <fcntl.h>
#include <stdlib.h>

#include "devices/fs/host.h"
#include "vmm/base/files.h"
#include "vmm/review/hazard.h"

struct walk {
    struct comparison *comparison;
    const struct destination *destination;
    const struct changeset *changeset;
    size_t next; /* entry of the changeset */
};

static struct change *append(struct comparison *comparison, const struct version *before,
                             const struct version *after)
{
    struct change *change = array_append(comparison->changes, comparison->count);
    *change = (struct change){.path = text_copy(before->path), .before = *before, .after = *after};
    change->before.path = change->after.path = change->path;
    return change;
}

static bool add_change(struct walk *walk, const struct version *host, const struct version *guest,
                       bool occupied, struct error *error)
{
    const struct path_rules *rules = walk->destination->rules;
    struct change *change = append(walk->comparison, host, guest);
    change->occupied = occupied;
    change->protection = path_rules_match(rules, PATH_RULE_PROTECT, change->path);
    if (!change->protection && (S_ISLNK(host->mode) || S_ISLNK(guest->mode)))
        change->protection = path_rules_forbid_symlink(rules, change->path);
    scoped_free char *target =
        S_ISLNK(guest->mode) ? text_format("%.*s", (int)guest->size, guest->contents.data) : NULL;
    change->hazard =
        hazard_find(walk->destination->root, change->path, host->mode, guest->mode, target);
    return destination_has_moved(walk->destination, host, &change->conflict, error);
}

/* Leaves `host` absent, and `withheld` set, for what is not the guest's business. */
static bool observe(const struct walk *walk, const char *path, struct version *host, bool *withheld,
                    struct error *error)
{
    *host = version_absent(path);
    *withheld = path_rules_match(walk->destination->rules, PATH_RULE_DENY, path);
    if (!*withheld && !version_observe(host, walk->destination->root, path, error))
        return false;
    *withheld |= destination_is_private(walk->destination, host);
    return true;
}

static bool remove_unlisted(struct walk *walk, const char *directory, bool *emptied,
                            struct error *error);

/* Clears the way for something else at `host`, if nothing there has to stay. */
static bool vacate(struct walk *walk, const struct version *host, bool *vacated,
                   struct error *error)
{
    *vacated = !host->mode || version_has_contents(host);
    return !S_ISDIR(host->mode) || remove_unlisted(walk, host->path, vacated, error);
}

static bool remove_path(struct walk *walk, const struct version *host, bool *removed,
                        struct error *error)
{
    struct version nothing = version_absent(host->path);
    return vacate(walk, host, removed, error) &&
           (!*removed || !host->mode || add_change(walk, host, &nothing, false, error));
}

static bool remove_if_seen(struct walk *walk, const char *path, bool *removed, struct error *error)
{
    struct version host;
    bool seen = false, withheld = false;
    if (!destination_was_seen(walk->destination, path, &seen, error) ||
        (seen && !observe(walk, path, &host, &withheld, error)))
        return false;
    return !seen || withheld || remove_path(walk, &host, removed, error);
}

/* Removes from a host directory what the guest saw there and no longer has. */
static bool remove_unlisted(struct walk *walk, const char *directory, bool *emptied,
                            struct error *error)
{
    scoped_text_list struct text_list names = {0};
    {
        scoped_fd int fd = fs_host_open(walk->destination->root, directory, O_RDONLY | O_DIRECTORY);
        errno = -fd;
        scoped_free char *link = text_format("/proc/self/fd/%d", fd);
        if (fd < 0 || !files_list(link, &names, error))
            return path_failure("list", directory, error);
    }
    *emptied = true;
    for (size_t index = 0; index < names.count; index++) {
        scoped_free char *path = path_join(directory, names.items[index]);
        bool removed = false;
        if (!changeset_find(walk->changeset, path) && !remove_if_seen(walk, path, &removed, error))
            return false;
        *emptied &= removed;
    }
    return true;
}

static bool compare_leaf(struct walk *walk, const struct version *host, const struct version *guest,
                         struct error *error)
{
    bool same = false, vacated = false;
    if (!version_compare(host, guest, &same, error) ||
        (!same && !destination_is_original(walk->destination, guest, host, &same, error)))
        return false;
    return same ||
           (vacate(walk, host, &vacated, error) && add_change(walk, host, guest, !vacated, error));
}

static bool compare_contents(struct walk *walk, const char *directory, struct error *error);

static bool compare_directory(struct walk *walk, const struct version *host,
                              const struct changeset_entry *entry, struct error *error)
{
    size_t changes_before = walk->comparison->count;
    if (!compare_contents(walk, host->path, error))
        return false;
    bool emptied = false, original = false;
    if (S_ISDIR(host->mode))
        return !entry->whole || remove_unlisted(walk, host->path, &emptied, error);
    if (!destination_is_original(walk->destination, &entry->version, host, &original, error))
        return false;
    /* A directory that the user has removed comes back only for the sake of what is in it. */
    if (original && walk->comparison->count == changes_before)
        return true;
    return add_change(walk, host, &entry->version, host->mode && !version_has_contents(host),
                      error);
}

static const struct changeset_entry *next_within(struct walk *walk, const char *directory)
{
    const struct changeset *changeset = walk->changeset;
    if (walk->next == changeset->count ||
        !path_is_within(changeset->entries[walk->next].version.path, directory))
        return NULL;
    return &changeset->entries[walk->next++];
}

static bool compare_entry(struct walk *walk, const struct changeset_entry *entry,
                          struct error *error)
{
    const struct version *guest = &entry->version;
    struct version host;
    bool withheld = false, removed = false;
    if (!observe(walk, guest->path, &host, &withheld, error))
        return false;
    if (withheld) {
        for (; entry; entry = next_within(walk, guest->path))
            walk->comparison->withheld += !S_ISDIR(entry->version.mode);
        return true;
    }
    if (S_ISDIR(guest->mode))
        return compare_directory(walk, &host, entry, error);
    return guest->mode ? compare_leaf(walk, &host, guest, error)
                       : remove_path(walk, &host, &removed, error);
}

static bool compare_contents(struct walk *walk, const char *directory, struct error *error)
{
    for (const struct changeset_entry *entry; (entry = next_within(walk, directory));) {
        if (!compare_entry(walk, entry, error))
            return false;
    }
    return true;
}

static bool remove_vanished_creations(struct walk *walk, struct error *error)
{
    const struct destination *destination = walk->destination;
    const char *gone = NULL;
    for (size_t index = 0; index < destination->created.count; index++) {
        const char *path = destination->created.items[index];
        if ((gone && path_is_within(path, gone)) || changeset_covers(walk->changeset, path))
            continue;
        struct version frozen;
        bool removed = false;
        if (!version_observe(&frozen, destination->frozen, path, error))
            return false;
        if (frozen.mode)
            continue;
        gone = path;
        if (!remove_if_seen(walk, path, &removed, error))
            return false;
    }
    return true;
}

static int by_path(const void *first, const void *second)
{
    return path_compare(((const struct change *)first)->path,
                        ((const struct change *)second)->path);
}

static void arrange(struct comparison *comparison)
{
    struct change *changes = comparison->changes;
    if (comparison->count > 0)
        qsort(changes, comparison->count, sizeof *changes, by_path);
    for (size_t index = comparison->count; index-- > 0;) {
        size_t next = index + 1;
        while (next < comparison->count && path_is_within(changes[next].path, changes[index].path))
            next += 1 + changes[next].descendants;
        changes[index].descendants = next - index - 1;
    }
}

bool comparison_make(struct comparison *comparison, const struct destination *destination,
                     const struct changeset *changeset, struct error *error)
{
    struct walk walk = {
        .comparison = comparison, .destination = destination, .changeset = changeset};
    if (!compare_contents(&walk, "", error) || !remove_vanished_creations(&walk, error))
        return false;
    arrange(comparison);
    return true;
}

/* `source` is the change that makes `after`, or NULL if that is the host's. */
static bool add_difference(struct comparison *comparison, const struct version *before,
                           const struct version *after, const struct change *source,
                           struct error *error)
{
    bool equal = false;
    if (!version_compare(before, after, &equal, error))
        return false;
    if (!equal) {
        struct change *change = append(comparison, before, after);
        change->protection = source ? source->protection : NULL;
        change->hazard = source ? source->hazard : NULL;
    }
    return true;
}

bool comparison_between(struct comparison *comparison, const struct comparison *first,
                        const struct comparison *second, struct error *error)
{
    for (size_t index = 0; index < first->count; index++) {
        const struct change *one = &first->changes[index];
        const struct change *other = comparison_find(second, one->path);
        if (!add_difference(comparison, &one->after, other ? &other->after : &one->before, other,
                            error))
            return false;
    }
    for (size_t index = 0; index < second->count; index++) {
        const struct change *other = &second->changes[index];
        if (!comparison_find(first, other->path) &&
            !add_difference(comparison, &other->before, &other->after, other, error))
            return false;
    }
    comparison->withheld = first->withheld + second->withheld;
    arrange(comparison);
    return true;
}

const struct change *comparison_find(const struct comparison *comparison, const char *path)
{
    struct change key = {.path = (char *)path};
    if (comparison->count == 0)
        return NULL;
    return bsearch(&key, comparison->changes, comparison->count, sizeof key, by_path);
}

void comparison_clear(struct comparison *comparison)
{
    for (size_t index = 0; index < comparison->count; index++)
        free(comparison->changes[index].path);
    free(comparison->changes);
    *comparison = (struct comparison){0};
}
