#include "vmm/host/review/alignment.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "vmm/base/clock.h"
#include "vmm/host/branch/pins.h"

enum {
    REFRESHED_LIMIT = 256 /* beyond it the guest drops all its caches */
};

struct alignment {
    struct visit *visit;
    struct base *base;
    struct item host;
    struct edits edits, *grafts, *anchors;
    struct pin_scope scope;
    char *settled; /* the directory that needs no closer look */
};

static void alignment_clear(struct alignment *alignment)
{
    edits_clear(&alignment->edits);
    pin_scope_close(&alignment->scope);
    free(alignment->settled);
}

static void settle(struct alignment *alignment, const char *path, const struct item *item)
{
    edits_add(&alignment->edits, path, item);
    free(alignment->settled);
    alignment->settled = text_copy(path);
}

static bool pin_whole(struct alignment *alignment, const char *path, const struct item *previous,
                      struct error *error)
{
    struct pin_scope *scope = &alignment->scope;
    struct item item = *previous;
    if (!scope->directory && !pin_scope_open(scope, &alignment->visit->sandbox, error))
        return false;
    scope->request.whole = true;
    if (!pin_path(alignment->base->packer, &scope->request, path, &item, error)) {
        if (error->code != EACCES)
            return false;
        item = *previous;
    }
    settle(alignment, path, &item);
    return true;
}

/* Whether something new in the lower tree at `path` would show in the guest. */
static bool would_show(struct base *base, const char *path, bool *shows, struct error *error)
{
    scoped_free char *above = text_copy(path);
    struct item lower = {0}, guest = {0};
    for (bool first = true; !lower.mode && !guest.mode; first = false) {
        if (!first)
            *(strrchr(above, '/') ?: above) = '\0';
        if (!packs_find(base->packs, &base->roots.lower, above, &lower, error) ||
            !packs_find(base->packs, &base->roots.guest, above, &guest, error))
            return false;
    }
    *shows = !text_equal(above, path) && S_ISDIR(lower.mode) && S_ISDIR(guest.mode) &&
             !item_is_through(&lower) && !(guest.flags & ITEM_OPAQUE);
    return true;
}

/* Whether the guest has room for `path`, and has deleted no directory on the way to it. */
static bool can_anchor(struct base *base, const char *path, bool *can, struct error *error)
{
    scoped_free char *above = text_copy(path);
    *can = true;
    for (bool first = true; *can && above[0]; first = false) {
        struct item lower, known, guest;
        if (!packs_find(base->packs, &base->roots.lower, above, &lower, error) ||
            !packs_find(base->packs, &base->roots.base, above, &known, error) ||
            !packs_find(base->packs, &base->roots.guest, above, &guest, error))
            return false;
        /* An earlier sync may have grafted it and then been refused. */
        bool fits = first ? !lower.mode || (S_ISDIR(lower.mode) && item_is_through(&lower))
                          : (!lower.mode || S_ISDIR(lower.mode)) && !item_is_through(&lower);
        *can = fits && (guest.mode ? !first && S_ISDIR(guest.mode) : !known.mode);
        *(strrchr(above, '/') ?: above) = '\0';
    }
    return true;
}

static struct item emptied(const struct item *host)
{
    return (struct item){
        .mode = host->mode, .modified = host->modified, .flags = host->flags & ITEM_THROUGH};
}

/* The lower tree gains it, and the directories that it lacks on the way. */
static bool anchor(struct alignment *alignment, const char *path, const struct item *host,
                   struct error *error)
{
    struct base *base = alignment->base;
    struct item item = emptied(host);
    edits_add(alignment->anchors, path, &item);
    scoped_free char *above = text_copy(path);
    for (; above[0]; *(strrchr(above, '/') ?: above) = '\0') {
        struct item lower;
        if (!packs_find(base->packs, &base->roots.lower, above, &lower, error) ||
            !packs_find(base->packs, &alignment->host, above, &item, error))
            return false;
        item = emptied(&item);
        if (!lower.mode)
            edits_add(alignment->grafts, above, &item);
    }
    return true;
}

static bool align_new(struct alignment *alignment, const char *path, const struct item *host,
                      struct error *error)
{
    bool shows = false;
    if (!would_show(alignment->base, path, &shows, error))
        return false;
    /* The overlay makes a directory opaque, which would hide what is later read through in it. */
    const struct item graft = emptied(host);
    if (shows)
        edits_add(alignment->grafts, path, &graft);
    if (shows || !item_is_through(host))
        return true;
    if (!S_ISDIR(host->mode))
        return pin_whole(alignment, path, &(struct item){0}, error);
    if (!can_anchor(alignment->base, path, &shows, error))
        return false;
    if (shows)
        return anchor(alignment, path, host, error);
    settle(alignment, path, &(struct item){0});
    return true;
}

static bool align(void *context, const char *path, const struct item *base, const struct item *host,
                  struct error *error)
{
    struct alignment *alignment = context;
    struct packs *packs = alignment->base->packs;
    if ((alignment->settled && path_is_within(path, alignment->settled)) || path_is_in_git(path))
        return true;

    scoped_free char *above = path_parent(path);
    struct item base_above, host_above, listed;
    if (!packs_find(packs, &alignment->base->roots.base, above, &base_above, error) ||
        !packs_find(packs, &alignment->host, above, &host_above, error) ||
        !packs_find(packs, &alignment->base->roots.base, path, &listed, error))
        return false;

    /* What was applied in a directory that is read through is the guest's own copy from then on. */
    if (item_is_through(&base_above))
        return item_is_through(&listed) || pin_whole(alignment, path, base, error);
    if (item_is_through(base)) {
        if (S_ISDIR(host_above.mode))
            edits_add(&alignment->edits, path, base);
        else
            settle(alignment, path, &(struct item){0});
        return true;
    }
    if (base->mode)
        return !item_is_through(host) || pin_whole(alignment, path, base, error);
    return !(item_is_through(host) || S_ISDIR(host->mode)) ||
           align_new(alignment, path, host, error);
}

bool alignment_make(struct visit *visit, struct item *host, struct edits *grafts,
                    struct edits *anchors, struct error *error)
{
    struct base *base = visit->branch->base;
    scoped(alignment_clear) struct alignment alignment = {visit, base, *host, .grafts = grafts,
                                                          .anchors = anchors};
    return visit->sandbox.specification.mode != WORKSPACE_BRANCH ||
           (packs_walk_differences(base->packs, &base->roots.base, &alignment.host, align,
                                   &alignment, error) &&
            edits_apply(&alignment.edits, base->packer, host, error));
}

bool alignment_graft(struct visit *visit, struct edits *grafts, struct error *error)
{
    struct base *base = visit->branch->base;
    scoped_text_list struct text_list paths = {0};
    scoped_edits struct edits edits = {0};
    if (grafts->count == 0)
        return true;

    /* The guest keeps a directory's listing until its time changes. */
    for (size_t index = 0; index < grafts->count; index++) {
        const struct edit *graft = &grafts->items[index];
        scoped_free char *above = path_parent(graft->path);
        scoped_free char *listing = text_format("%s/", above);
        struct item directory;
        if (!packs_find(base->packs, &base->roots.lower, above, &directory, error))
            return false;
        edits_add(&edits, graft->path, &graft->item);
        directory.modified = clock_nanoseconds(CLOCK_REALTIME);
        if (directory.mode) {
            edits_add(&edits, above, &directory);
            text_list_add(&paths, graft->path);
            text_list_add(&paths, listing);
        }
    }
    if (paths.count > REFRESHED_LIMIT)
        text_list_clear(&paths);

    base->roots.flags |= ROOTS_STALE;
    if (!edits_apply(&edits, base->packer, &base->roots.lower, error) ||
        !base_write(base, DURABILITY_POWER, error) ||
        !branch_refresh(&visit->sandbox, &paths, error))
        return false;
    base->roots.flags &= ~ROOTS_STALE;
    return true;
}
