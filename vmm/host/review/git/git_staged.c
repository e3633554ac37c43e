#include "vmm/host/review/git/git_staged.h"

#include <string.h>

#include "vmm/base/hex.h"
#include "vmm/host/review/git/git_refs.h"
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

bool git_staged_same(struct packs *packs, const struct item *first, const struct item *second)
{
    const struct item one_file = git_file_find(packs, first, "index");
    const struct item other_file = git_file_find(packs, second, "index");
    if (item_same(&one_file, &other_file))
        return true;
    scoped(staged_clear) struct staged one = {0};
    scoped(staged_clear) struct staged other = {0};
    return load(&one, packs, first) && load(&other, packs, second) &&
           ((one.cursor.count == 0 && other.cursor.count == 0) ||
            git_index_same_staged(one.bytes.data, one.bytes.size, other.bytes.data,
                                  other.bytes.size));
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

bool git_staged_is_commit(struct packs *packs, const struct item *directory,
                          const struct git_site *place, const char *commit)
{
    scoped(staged_clear) struct staged staged = {0};
    scoped_writer struct wire_writer listing = {0};
    struct error unknown;
    if (!load(&staged, packs, directory) ||
        !git_ask(place, GIT_ARGUMENTS("ls-tree", "-r", "-t", "-z", "--full-tree", commit), NULL,
                 &listing, &unknown))
        return false;

    const char *line = (char *)listing.data;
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
