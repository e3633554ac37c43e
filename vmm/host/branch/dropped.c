#include "vmm/host/branch/dropped.h"

#include <string.h>

#include "vmm/base/path.h"
#include "vmm/host/branch/branch.h"

enum {
    NAMED_LIMIT = 10,
    GROUPED_FROM = 3, /* files in one directory at the top, if there are too many to name */
};

/* How many of the paths from `first` on have the same directory at the top. */
static size_t measure_group(const struct text_list *paths, size_t first)
{
    size_t length = strcspn(paths->items[first], "/") + 1, end = first + 1;
    while (end < paths->count && strncmp(paths->items[first], paths->items[end], length) == 0)
        end++;
    return end - first;
}

char *dropped_name_paths(const struct text_list *paths)
{
    char *phrase = NULL;
    for (size_t index = 0, named = 0, size; index < paths->count; index += size, named++) {
        const char *path = paths->items[index];
        size = paths->count > NAMED_LIMIT ? measure_group(paths, index) : 1;
        size = named == NAMED_LIMIT ? paths->count - index : size < GROUPED_FROM ? 1 : size;
        scoped_free char *shown =
            text_printable(path, size > 1 ? strcspn(path, "/") : strlen(path), false);
        scoped_free char *part = size == 1 ? text_format("%.200s", shown)
                                 : named == NAMED_LIMIT
                                     ? text_format("%zu more files", size)
                                     : text_format("%s/ (%zu files)", shown, size);
        scoped_free char *start = phrase;
        phrase =
            start ? text_format("%s%s%s", start, index + size < paths->count ? ", " : " and ", part)
                  : text_copy(part);
    }
    return phrase;
}

struct finding {
    struct text_list paths;
    bool commits;
};

static bool note_difference(void *context, const char *path, const struct item *guest,
                            const struct item *other, struct error *error)
{
    (void)error;
    struct finding *finding = context;
    bool is_file = (guest->mode && !S_ISDIR(guest->mode)) || (other->mode && !S_ISDIR(other->mode));
    /* Only one of the two may have been fetched. */
    bool has_same_stamp =
        (guest->flags & other->flags & ITEM_GUEST) && guest->inode && guest->inode == other->inode;
    if (!is_file || has_same_stamp || item_is_through(guest) ||
        (!guest->mode && (other->flags & ITEM_UNSEEN)))
        return true;
    bool is_doubtful = text_starts_with(path, DOUBTS_DIRECTORY "/");
    scoped_free char *name =
        is_doubtful ? text_format("%s (doubtful)", strchr(path, '/') + 1) : text_copy(path);
    if (!path_is_in_git(path))
        text_list_add(&finding->paths, name);
    else if (guest->mode && !strstr(path, "/logs/"))
        finding->commits |= strstr(path, "/refs/heads/") || strstr(path, "/refs/stash") ||
                            strstr(path, "/packed-refs") || strstr(path, "/reftable/");
    return true;
}

char *dropped_describe(struct packs *packs, const struct item *guest, const struct item *other)
{
    struct finding finding = {0};
    struct error unreadable;
    bool walked =
        packs_walk_differences(packs, guest, other, note_difference, &finding, &unreadable);
    scoped_text_list struct text_list paths = finding.paths;
    scoped_free char *names = dropped_name_paths(&paths);
    if (!walked)
        return text_copy(DROPPED_UNKNOWN);
    if (!names)
        return finding.commits ? text_copy("its commits") : NULL;
    return text_format("its %schanges to %s", finding.commits ? "commits, and its " : "", names);
}

bool dropped_glance(struct sandbox *sandbox, struct base *base)
{
    struct error unknown;
    /* Migrating a guest of 0.1.0 would take longer than this is worth. */
    return sandbox->specification.pinned && base_open(base, sandbox, &unknown) &&
           branch_glance(sandbox, base, &unknown);
}
