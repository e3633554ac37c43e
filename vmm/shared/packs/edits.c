#include "vmm/shared/packs/edits.h"

#include "vmm/base/path.h"

#include <stdlib.h>
#include <string.h>

void edits_add(struct edits *edits, const char *path, const struct item *item)
{
    struct edit edit = {text_copy(path), *item, edits->count};
    *array_append(edits->items, edits->count) = edit;
}

void edits_extend(struct edits *edits, const struct edits *more)
{
    for (size_t index = 0; index < more->count; index++)
        edits_add(edits, more->items[index].path, &more->items[index].item);
}

void edits_clear(struct edits *edits)
{
    for (size_t index = 0; index < edits->count; index++)
        free(edits->items[index].path);
    free(edits->items);
    *edits = (struct edits){0};
}

static int by_path_and_order(const void *first, const void *second)
{
    const struct edit *one = first, *other = second;
    return path_compare(one->path, other->path) ?: (one->order > other->order ? 1 : -1);
}

struct editor {
    struct packer *packer;
    const struct edit *next, *end;
};

static bool is_next_within(const struct editor *editor, const char *directory)
{
    return editor->next < editor->end && path_is_within(editor->next->path, directory);
}

static bool edit_at(struct editor *editor, const char *path, struct item *item,
                    struct error *error);

/* Takes the edits of the child of `directory` that the next one is at or below. */
static bool edit_child(struct editor *editor, const struct item *directory, size_t start,
                       const struct listing *listing, size_t *index, struct draft *draft,
                       struct error *error)
{
    scoped_free char *path = text_copy(editor->next->path);
    *strchrnul(path + start, '/') = '\0';
    const char *name = path + start;
    for (; *index < listing->count && strcmp(listing_name(listing, *index), name) < 0; ++*index)
        draft_add(draft, listing_name(listing, *index), &listing->children[*index].item);

    bool listed = *index < listing->count && text_equal(listing_name(listing, *index), name);
    struct item item = listed ? listing->children[(*index)++].item
                              : (struct item){.flags = directory->flags & ITEM_THROUGH};
    if (!edit_at(editor, path, &item, error))
        return false;
    if (item.mode || (item.flags & ITEM_UNCERTAIN) ||
        (item_is_through(directory) && !item_is_through(&item)))
        draft_add(draft, name, &item);
    return true;
}

static bool edit_at(struct editor *editor, const char *path, struct item *item, struct error *error)
{
    for (; editor->next < editor->end && text_equal(editor->next->path, path); editor->next++) {
        *item = editor->next->item;
    }
    if (!is_next_within(editor, path))
        return true;

    struct item directory = *item;
    if (!S_ISDIR(item->mode))
        directory = (struct item){.mode = S_IFDIR | 0755,
                                  .flags = item->mode ? 0 : item->flags & ITEM_THROUGH};
    scoped_draft struct draft draft = {0};
    struct listing listing;
    size_t index = 0;
    if (!packs_list(packer_packs(editor->packer), item, &listing, error))
        return false;
    while (is_next_within(editor, path)) {
        if (!edit_child(editor, &directory, strlen(path) + (*path != '\0'), &listing, &index,
                        &draft, error))
            return false;
    }
    for (; index < listing.count; index++)
        draft_add(&draft, listing_name(&listing, index), &listing.children[index].item);

    /* Removing what is below a file, or below nothing, makes no directory of it. */
    if (draft.count == 0 && !S_ISDIR(item->mode))
        return true;
    const struct item previous = *item;
    *item = directory;
    return packer_put_directory(editor->packer, &draft, &previous, item, error);
}

bool edits_apply(struct edits *edits, struct packer *packer, struct item *root, struct error *error)
{
    if (edits->count == 0)
        return packer_flush(packer, error);
    qsort(edits->items, edits->count, sizeof *edits->items, by_path_and_order);
    struct editor editor = {packer, edits->items, edits->items + edits->count};
    return packer_flush(packer, error) && edit_at(&editor, "", root, error) &&
           packer_flush(packer, error);
}

void edit_steps_add(struct edit_steps *steps, const char *path, uint32_t present,
                    const struct item *wanted)
{
    if (S_ISDIR(present) && S_ISDIR(wanted->mode))
        return;
    if (!wanted->mode || (present && S_ISDIR(present) != S_ISDIR(wanted->mode)))
        edits_add(&steps->removals, path, &(struct item){0});
    if (wanted->mode)
        edits_add(&steps->creations, path,
                  S_ISDIR(wanted->mode) ? &(struct item){.mode = wanted->mode} : wanted);
}

void edit_steps_finish(struct edit_steps *steps, struct edits *ordered)
{
    for (size_t index = steps->removals.count; index-- > 0;)
        edits_add(ordered, steps->removals.items[index].path, &steps->removals.items[index].item);
    for (size_t index = 0; index < steps->creations.count; index++)
        edits_add(ordered, steps->creations.items[index].path, &steps->creations.items[index].item);
    edits_clear(&steps->removals);
    edits_clear(&steps->creations);
}
