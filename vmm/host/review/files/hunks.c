#include "vmm/host/review/files/hunks.h"

#include <string.h>

#include "vmm/host/review/files/library.h"
#include "vmm/host/review/files/patch.h"

/* Steps forward through a text by lines. */
struct lines {
    struct wire_reader rest;
    int number; /* of the next line */
};

/* Up to the line `number`, adding what it passes to `copy` unless that is NULL. */
static void advance(struct lines *lines, int number, struct wire_writer *copy)
{
    for (; lines->number < number && lines->rest.size > 0; lines->number++) {
        const uint8_t *end = memchr(lines->rest.data, '\n', lines->rest.size);
        size_t length = end ? (size_t)(end + 1 - lines->rest.data) : lines->rest.size;
        if (copy)
            wire_put_raw(copy, lines->rest.data, length);
        lines->rest = wire_reader_of(lines->rest.data + length, lines->rest.size - length);
    }
}

static const git_diff_hunk *print_hunk(git_patch *patch, size_t index, struct wire_writer *text)
{
    const git_diff_hunk *hunk = NULL;
    const git_diff_line *line;
    git_patch_get_hunk(&hunk, NULL, patch, index);
    text->size = 0;
    wire_put_raw(text, hunk->header, hunk->header_len);
    for (size_t at = 0; git_patch_get_line_in_hunk(&line, patch, index, at) == 0; at++) {
        if (strchr(" +-", line->origin))
            wire_put_u8(text, line->origin);
        wire_put_raw(text, line->content, line->content_len);
    }
    return hunk;
}

struct asker {
    struct packer *packer;
    hunk_chooser *choose;
    void *context;
};

static bool ask_about_whole(const struct asker *asker, struct change *change, struct error *error)
{
    scoped(patch_clear) struct patch patch = {0};
    if (!patch_make(&patch, change, false, error))
        return false;
    change->declined = !asker->choose(
        asker->context, &(struct hunk_question){change->path, change->hazard, 0, 1, &patch.text});
    return true;
}

static bool ask_about_hunks(const struct asker *asker, struct change *change, struct error *error)
{
    scoped_writer struct wire_writer before = {0};
    scoped_writer struct wire_writer after = {0};
    scoped_git(git_patch) *patch = NULL;
    if (!version_load(&change->before, &before, error) ||
        !version_load(&change->after, &after, error))
        return false;
    if (git_patch_from_buffers(&patch, before.data, before.size, "file", after.data, after.size,
                               "file", NULL) < 0)
        return library_failure("cannot make a patch", error);
    size_t count = git_patch_num_hunks(patch), taken = 0;
    if (count < 2)
        return ask_about_whole(asker, change, error);

    scoped_writer struct wire_writer text = {0};
    scoped_writer struct wire_writer result = {0};
    struct lines old = {wire_reader_of(before.data, before.size), 1};
    struct lines new = {wire_reader_of(after.data, after.size), 1};
    for (size_t index = 0; index < count; index++) {
        const git_diff_hunk *hunk = print_hunk(patch, index, &text);
        if (!asker->choose(asker->context, &(struct hunk_question){change->path, change->hazard,
                                                                   index, count, &text}))
            continue;
        taken++;
        advance(&old, hunk->old_start, &result);
        advance(&old, hunk->old_start + hunk->old_lines, NULL);
        advance(&new, hunk->new_start, NULL);
        advance(&new, hunk->new_start + hunk->new_lines, &result);
    }
    wire_put_raw(&result, old.rest.data, old.rest.size);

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
    const struct asker asker = {packer, choose, context};
    for (size_t index = 0; index < comparison->count; index++) {
        struct change *change = &comparison->changes[index];
        bool has_hunks = S_ISREG(change->before.mode) && S_ISREG(change->after.mode) &&
                         change->before.size <= PATCH_FILE_LIMIT &&
                         change->after.size <= PATCH_FILE_LIMIT;
        if (change->selected && !change_is_implied(change) &&
            !(has_hunks ? ask_about_hunks : ask_about_whole)(&asker, change, error))
            return false;
        /* What replaces a file or a directory is all or nothing. */
        for (size_t below = 1; change->declined && below <= change->descendants; below++)
            change[below].declined = true;
        index += change->declined ? change->descendants : 0;
    }
    return packer_flush(packer, error);
}
