/* What the index of a git directory stages. One that cannot be read is like no other. */
#include <string.h>

#include "vmm/base/hex.h"
#include "vmm/confined/review/answers.h"
#include "vmm/shared/packs/git_index.h"

struct staged {
    struct wire_writer bytes;
    struct git_index_cursor cursor;
};

static void staged_clear(struct staged *staged)
{
    wire_writer_clear(&staged->bytes);
}

static bool start(struct staged *staged)
{
    return git_index_start(&staged->cursor, staged->bytes.data, staged->bytes.size);
}

static bool load_file(struct staged *staged, struct packs *packs, const struct item *directory,
                      const char *name)
{
    const struct item file = git_file_find(packs, directory, name);
    struct error unreadable;
    return S_ISREG(file.mode) && file.size <= GIT_INDEX_SIZE_LIMIT &&
           packs_load(packs, &file, &staged->bytes, &unreadable) && start(staged);
}

/* No index is an empty one. */
static bool load(struct staged *staged, struct packs *packs, const struct item *directory)
{
    if (!git_file_find(packs, directory, "index").mode)
        return true;
    if (!load_file(staged, packs, directory, "index"))
        return false;
    if (!staged->cursor.shared_name[0])
        return true;
    scoped(staged_clear) struct staged shared = {0};
    scoped(staged_clear) struct staged split = *staged;
    staged->bytes = (struct wire_writer){0};
    return load_file(&shared, packs, directory, split.cursor.shared_name) &&
           git_index_flatten(&split.cursor, &shared.cursor, &staged->bytes) && start(staged);
}

void answer_staged_same(struct answering *answering)
{
    const struct item first = wire_get_item(&answering->question);
    const struct item second = wire_get_item(&answering->question);
    scoped(staged_clear) struct staged one = {0};
    scoped(staged_clear) struct staged other = {0};
    bool same =
        load(&one, answering->packs, &first) && load(&other, answering->packs, &second) &&
        ((one.cursor.count == 0 && other.cursor.count == 0) ||
         git_index_same_staged(one.bytes.data, one.bytes.size, other.bytes.data, other.bytes.size));
    wire_put_u8(&answering->answer, same);
}

/* The entry as ls-tree prints it. Allocated. */
static char *describe(const struct git_index_record *record, size_t hash_size)
{
    scoped_free char *hash = hex_encode(record->hash, hash_size);
    bool sparse = S_ISDIR(record->mode) && *record->path;
    return text_format("%06o %s %s\t%.*s", record->mode,
                       sparse                                           ? "tree"
                       : S_ISREG(record->mode) || S_ISLNK(record->mode) ? "blob"
                                                                        : "commit",
                       hash, (int)strlen(record->path) - sparse, record->path);
}

static bool is_as_listed(struct packs *packs, const struct item *directory, const char *line)
{
    scoped(staged_clear) struct staged staged = {0};
    if (!load(&staged, packs, directory))
        return false;
    struct git_index_record record;
    while (staged.cursor.count > 0 && git_index_next(&staged.cursor, &record)) {
        scoped_free char *expected = describe(&record, staged.cursor.hash_size);
        while (text_starts_with(line, "040000") && !text_equal(line, expected))
            line += strlen(line) + 1;
        if (record.stage != 0 || !text_equal(line, expected))
            return false;
        do
            line += strlen(line) + 1;
        while (S_ISDIR(record.mode) && *line &&
               text_starts_with(strchrnul(line, '\t') + 1, record.path));
    }
    while (text_starts_with(line, "040000"))
        line += strlen(line) + 1;
    return !*line;
}

void answer_staged_as_listed(struct answering *answering)
{
    const struct item directory = wire_get_item(&answering->question);
    wire_put_u8(&answering->answer,
                is_as_listed(answering->packs, &directory, (const char *)answering->question.data));
}

void answer_index_for_owner(struct answering *answering)
{
    const struct item file = wire_get_item(&answering->question);
    uint32_t user = wire_get_u32(&answering->question);
    uint32_t group = wire_get_u32(&answering->question);
    struct wire_writer *index = &answering->answer;
    answering->failed = !packs_load(answering->packs, &file, index, &answering->error);
    if (!answering->failed)
        git_index_give_away(index->data, index->size, user, group);
}
