#include "vmm/host/review/files/hunks.h"

#include "vmm/host/review/files/patch.h"

struct asker {
    struct packs *packs;
    struct packer *packer;
    hunk_chooser *choose;
    void *context;
};

static void copy(struct wire_writer *to, const struct wire_writer *from, size_t start, size_t end)
{
    wire_put_raw(to, from->data + start, end - start);
}

static bool ask(const struct asker *asker, struct change *change, struct error *error)
{
    scoped(patch_clear) struct patch patch = {.packs = asker->packs};
    if (!patch_make(&patch, change, false, error))
        return false;
    size_t count = patch.hunk_count, taken = 0, kept = 0;
    if (count < 2 || !S_ISREG(change->before.mode) || !S_ISREG(change->after.mode)) {
        change->declined =
            !asker->choose(asker->context, &(struct hunk_question){change->path, change->hazard, 0,
                                                                   1, &patch.text});
        return true;
    }

    scoped_writer struct wire_writer text = {0};
    scoped_writer struct wire_writer result = {0};
    for (size_t index = 0; index < count; index++) {
        const struct patch_hunk *hunk = &patch.hunks[index];
        text.size = 0;
        copy(&text, &patch.text, hunk->text.start, hunk->text.end);
        if (!asker->choose(asker->context, &(struct hunk_question){change->path, change->hazard,
                                                                   index, count, &text}))
            continue;
        taken++;
        copy(&result, &patch.before, kept, hunk->before.start);
        copy(&result, &patch.after, hunk->after.start, hunk->after.end);
        kept = hunk->before.end;
    }
    copy(&result, &patch.before, kept, patch.before.size);

    struct item item = {.mode = change->after.mode};
    change->declined = taken == 0;
    if (taken == 0 || taken == count)
        return true;
    if (!packer_put_bytes(asker->packer, result.data, result.size, &item, error))
        return false;
    change->after = version_of_item(change->after.packs, change->path, &item);
    change->partial = true;
    return true;
}

bool hunks_choose(struct comparison *comparison, struct packer *packer, hunk_chooser *choose,
                  void *context, struct error *error)
{
    const struct asker asker = {comparison->packs, packer, choose, context};
    for (size_t index = 0; index < comparison->count; index++) {
        struct change *change = &comparison->changes[index];
        if (change->selected && !change_is_implied(change) && !ask(&asker, change, error))
            return false;
        /* What replaces a file or a directory is all or nothing. */
        for (size_t below = 1; change->declined && below <= change->descendants; below++)
            change[below].declined = true;
        index += change->declined ? change->descendants : 0;
    }
    return packer_flush(packer, error);
}
