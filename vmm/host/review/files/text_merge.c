#include "vmm/host/review/files/text_merge.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "vmm/host/reader/reader.h"
#include "vmm/host/review/files/patch.h"

enum {
    /* A conflict in every other line of one letter makes a file some twenty times as large. */
    MERGE_GROWTH_LIMIT = 32,
    MERGE_LINE_LIMIT = 1 << 25,

    LEAST_SIMILARITY = 50,
    IDENTICAL = 101,
    /*
     * Beyond these only identical files are found, and beyond twice the work none. A file that is
     * read costs its size.
     */
    SIGNATURE_FILE_LIMIT = 8 << 20,
    WORK_LIMIT = 1 << 30,
    WORK_OF_A_GLANCE = 8,
    WORK_OF_A_PAIR = 1 << 10,
};

/* Leaves `*is_text` alone unless it is not. */
static bool load_text(const struct version *version, struct wire_writer *contents, bool *is_text,
                      struct error *error)
{
    *is_text &= version->size <= PATCH_FILE_LIMIT;
    return !*is_text || version_load_text(version, contents, is_text, error);
}

/* Without its end, which a merge adds to a last line. */
static struct wire_reader take_line(struct wire_reader *rest)
{
    const uint8_t *end = memchr(rest->data, '\n', rest->size);
    struct wire_reader line =
        wire_reader_of(rest->data, end ? (size_t)(end - rest->data) : rest->size);
    size_t taken = line.size + (end != NULL);
    *rest = wire_reader_of(rest->data + taken, rest->size - taken);
    while (line.size > 0 && line.data[line.size - 1] == '\r')
        line.size--;
    return line;
}

static int by_line(const void *first, const void *second)
{
    const struct wire_reader *one = first, *other = second;
    return one->size != other->size ? (one->size > other->size) - (one->size < other->size)
                                    : memcmp(one->data, other->data, one->size);
}

/* So a reader that a guest has taken over cannot slip in a line that no diff has shown. */
static bool has_only_known_lines(const struct text_merge *merge, const struct wire_writer *ours,
                                 const struct wire_writer *theirs, struct wire_reader result)
{
    scoped_free char *markers =
        text_format("<<<<<<< %s\n=======\n>>>>>>> %s\n", merge->our_label, merge->their_label);
    struct wire_reader sources[] = {wire_reader_of(markers, strlen(markers)),
                                    wire_reader_of(ours->data, ours->size),
                                    wire_reader_of(theirs->data, theirs->size)};
    scoped_free struct wire_reader *lines = NULL;
    size_t count = 0;
    for (size_t index = 0; index < ARRAY_LENGTH(sources); index++) {
        while (sources[index].size > 0 && count < MERGE_LINE_LIMIT)
            *array_append(lines, count) = take_line(&sources[index]);
    }
    if (!lines)
        return false;
    qsort(lines, count, sizeof *lines, by_line);
    while (result.size > 0) {
        const struct wire_reader line = take_line(&result);
        if (!bsearch(&line, lines, count, sizeof *lines, by_line))
            return false;
    }
    return true;
}

bool text_merge_run(struct packs *packs, struct text_merge *merge, struct error *error)
{
    scoped_writer struct wire_writer ancestor = {0}, ours = {0}, theirs = {0}, question = {0};
    bool is_text = true;
    if (!load_text(merge->ancestor, &ancestor, &is_text, error) ||
        !load_text(merge->ours, &ours, &is_text, error) ||
        !load_text(merge->theirs, &theirs, &is_text, error))
        return false;
    merge->impossible = !is_text;
    if (!is_text)
        return true;

    wire_put_bytes(&question, ancestor.data, ancestor.size);
    wire_put_bytes(&question, ours.data, ours.size);
    wire_put_bytes(&question, theirs.data, theirs.size);
    wire_put_text(&question, merge->our_label);
    wire_put_text(&question, merge->their_label);
    wire_put_u8(&question, merge->favours_theirs);
    struct wire_reader answer =
        reader_ask(packs, ASK_MERGE, &question, MERGE_GROWTH_LIMIT * question.size);
    merge->overlaps = wire_get_u8(&answer);
    bool undoes_ours = wire_get_u8(&answer);
    const struct wire_reader result = wire_get_bytes(&answer);
    reader_accept(packs,
                  wire_finished(&answer) && has_only_known_lines(merge, &ours, &theirs, result));
    if (!reader_check(packs, error)) {
        scoped_free char *path = path_printable(merge->ours->path);
        return failure_within(error, "cannot merge %.500s", path);
    }
    wire_put_raw(&merge->contents, result.data, result.size);
    merge->adds_nothing = !merge->overlaps && result.size == ours.size &&
                          memcmp(result.data, ours.data, ours.size) == 0;
    merge->shares_edits = merge->adds_nothing || undoes_ours;
    return true;
}

static bool count_markers(const struct version *version, size_t *count, struct error *error)
{
    static const char *const markers[] = {"<<<<<<< " MARKER_SANDBOX, ">>>>>>> " MARKER_HOST};
    scoped_writer struct wire_writer contents = {0};
    bool is_text = S_ISREG(version->mode);
    *count = 0;
    if (!load_text(version, &contents, &is_text, error))
        return false;
    for (char *rest = is_text ? (char *)contents.data : NULL, *line;
         (line = strsep(&rest, "\r\n"));)
        *count += text_equal(line, markers[0]) || text_equal(line, markers[1]);
    return true;
}

bool text_merge_is_unresolved(const struct version *before, const struct version *after,
                              bool *unresolved, struct error *error)
{
    size_t now = 0, then = 0;
    bool counted =
        count_markers(after, &now, error) && (now == 0 || count_markers(before, &then, error));
    *unresolved = now > then;
    return counted;
}

struct rename_candidate {
    const struct version *version; /* NULL once it is taken */
    uint32_t signature;            /* the reader's number for it, or 0 */
    bool examined;
};

void rename_candidates_add(struct rename_candidates *candidates, const struct version *version)
{
    if (S_ISREG(version->mode) && version->size > 0 && !(version->item.flags & ITEM_UNFETCHED))
        *array_append(candidates->items, candidates->count) =
            (struct rename_candidate){.version = version};
}

/* What is not text has none. */
static bool sign(struct packs *packs, struct rename_candidates *candidates,
                 struct rename_candidate *file, struct error *error)
{
    scoped_writer struct wire_writer contents = {0};
    bool is_text = file->version->size <= SIGNATURE_FILE_LIMIT;
    if (file->examined)
        return true;
    file->examined = true;
    if (!load_text(file->version, &contents, &is_text, error))
        return false;
    candidates->work += contents.size;
    if (!is_text)
        return true;
    struct wire_reader answer = reader_ask(packs, ASK_SIGNATURE, &contents, sizeof(uint32_t));
    file->signature = wire_get_u32(&answer);
    return reader_check(packs, error);
}

/* The search for what one file was renamed to. */
struct search {
    struct packs *packs;
    struct rename_candidate original;
    struct rename_candidate *best;
    int best_score;
    struct wire_writer question; /* signatures, so that they are all compared at once */
    size_t *compared;            /* their candidates */
    size_t compared_count;
};

static void search_clear(struct search *search)
{
    wire_writer_clear(&search->question);
    free(search->compared);
}

/* Of two that are equally alike, the one that has kept its name. */
static void rank(struct search *search, struct rename_candidate *file, int similarity)
{
    int score = 2 * similarity + text_equal(path_last_name(search->original.version->path),
                                            path_last_name(file->version->path));
    if (score > search->best_score) {
        search->best_score = score;
        search->best = file;
    }
}

static bool consider(struct search *search, struct rename_candidates *candidates, size_t index,
                     struct error *error)
{
    struct rename_candidate *original = &search->original, *file = &candidates->items[index];
    uint64_t one = original->version->size, other = file->version->size;
    bool equal = false;
    candidates->work += one == other && !file->version->packs ? one + WORK_OF_A_PAIR : 0;
    if (!version_compare_contents(original->version, file->version, &equal, error))
        return false;
    if (equal)
        rank(search, file, IDENTICAL);
    if (equal || candidates->work > WORK_LIMIT || MAX(one, other) > 2 * MIN(one, other))
        return true;
    candidates->work += WORK_OF_A_PAIR;
    if (!sign(search->packs, candidates, original, error) ||
        !sign(search->packs, candidates, file, error))
        return false;
    if (!original->signature || !file->signature)
        return true;
    if (search->compared_count == 0)
        wire_put_u32(&search->question, original->signature);
    wire_put_u32(&search->question, file->signature);
    *array_append(search->compared, search->compared_count) = index;
    return true;
}

bool rename_candidates_take(struct packs *packs, struct rename_candidates *candidates,
                            const struct version *original, const struct version **found,
                            struct error *error)
{
    scoped(search_clear) struct search search = {
        .packs = packs, .original.version = original, .best_score = 2 * LEAST_SIMILARITY - 1};
    for (size_t index = 0; index < candidates->count && candidates->work / 2 <= WORK_LIMIT;
         index++) {
        candidates->work += WORK_OF_A_GLANCE;
        if (candidates->items[index].version && !consider(&search, candidates, index, error))
            return false;
    }
    if (search.compared_count > 0) {
        const struct wire_reader answer =
            reader_ask(packs, ASK_SIMILARITY, &search.question, search.compared_count);
        if (!reader_accept(packs, answer.size == search.compared_count))
            return reader_check(packs, error);
        for (size_t index = 0; index < search.compared_count; index++)
            rank(&search, &candidates->items[search.compared[index]],
                 MIN(answer.data[index], IDENTICAL - 1));
    }
    *found = search.best ? take_pointer(&search.best->version) : NULL;
    return true;
}

void rename_candidates_clear(struct rename_candidates *candidates)
{
    free(candidates->items);
}
