#include "vmm/host/review/files/text_merge.h"

#include <git2/sys/hashsig.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "vmm/host/review/files/library.h"
#include "vmm/host/review/files/patch.h"

enum {

    LEAST_SIMILARITY = 50,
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

static bool holds(const git_merge_file_result *result, const struct wire_writer *contents)
{
    return result->len == contents->size &&
           (result->len == 0 || memcmp(result->ptr, contents->data, result->len) == 0);
}

bool text_merge_run(struct text_merge *merge, struct error *error)
{
    scoped_writer struct wire_writer ancestor = {0};
    scoped_writer struct wire_writer ours = {0};
    scoped_writer struct wire_writer theirs = {0};
    bool is_text = true;
    if (!load_text(merge->ancestor, &ancestor, &is_text, error) ||
        !load_text(merge->ours, &ours, &is_text, error) ||
        !load_text(merge->theirs, &theirs, &is_text, error))
        return false;
    merge->impossible = !is_text;
    if (!is_text)
        return true;

    const git_merge_file_input inputs[] = {
        {GIT_MERGE_FILE_INPUT_VERSION, (char *)ancestor.data, ancestor.size, "file", 0100644},
        {GIT_MERGE_FILE_INPUT_VERSION, (char *)ours.data, ours.size, "file", 0100644},
        {GIT_MERGE_FILE_INPUT_VERSION, (char *)theirs.data, theirs.size, "file", 0100644},
    };
    git_merge_file_options options = {.version = GIT_MERGE_FILE_OPTIONS_VERSION,
                                      .our_label = merge->our_label,
                                      .their_label = merge->their_label};
    scoped(git_merge_file_result_free) git_merge_file_result result = {0};
    if (git_merge_file(&result, &inputs[0], &inputs[1], &inputs[2], &options) < 0)
        return library_failure("cannot merge", error);
    merge->overlaps = !result.automergeable;
    if (merge->overlaps && merge->favours_theirs) {
        git_merge_file_result_free(&result);
        result = (git_merge_file_result){0};
        options.favor = GIT_MERGE_FILE_FAVOR_THEIRS;
        if (git_merge_file(&result, &inputs[0], &inputs[1], &inputs[2], &options) < 0)
            return library_failure("cannot merge", error);
    }
    wire_put_raw(&merge->contents, result.ptr, result.len);
    if (merge->overlaps)
        return true;

    git_merge_file_input merged = inputs[1];
    merged.ptr = result.ptr;
    merged.size = result.len;
    scoped(git_merge_file_result_free) git_merge_file_result undone = {0};
    if (git_merge_file(&undone, &inputs[2], &merged, &inputs[0], &options) < 0)
        return library_failure("cannot merge", error);
    merge->adds_nothing = holds(&result, &ours);
    merge->shares_edits = merge->adds_nothing || (undone.automergeable && !holds(&undone, &ours));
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
    git_hashsig *signature;
    bool examined;
};

void rename_candidates_add(struct rename_candidates *candidates, const struct version *version)
{
    if (S_ISREG(version->mode) && version->size > 0 && !(version->item.flags & ITEM_UNFETCHED))
        *array_append(candidates->items, candidates->count) =
            (struct rename_candidate){.version = version};
}

/* What is not text has none. */
static bool sign(struct rename_candidates *candidates, struct rename_candidate *file,
                 struct error *error)
{
    scoped_writer struct wire_writer contents = {0};
    bool is_text = file->version->size <= SIGNATURE_FILE_LIMIT;
    if (file->examined)
        return true;
    file->examined = true;
    if (!load_text(file->version, &contents, &is_text, error))
        return false;
    candidates->work += contents.size;
    if (is_text && git_hashsig_create(&file->signature, (char *)contents.data, contents.size,
                                      GIT_HASHSIG_ALLOW_SMALL_FILES) < 0)
        file->signature = NULL;
    return true;
}

static void candidate_clear(struct rename_candidate *file)
{
    git_hashsig_free(file->signature);
}

/* Above 100 for an identical one. */
static bool score(struct rename_candidates *candidates, struct rename_candidate *original,
                  struct rename_candidate *file, int *similarity, struct error *error)
{
    uint64_t one = original->version->size, other = file->version->size;
    bool equal = false;
    *similarity = 0;
    candidates->work += one == other && !file->version->packs ? one + WORK_OF_A_PAIR : 0;
    if (!version_compare_contents(original->version, file->version, &equal, error))
        return false;
    if (equal)
        *similarity = 101;
    if (equal || candidates->work > WORK_LIMIT || MAX(one, other) > 2 * MIN(one, other))
        return true;
    candidates->work += WORK_OF_A_PAIR;
    if (!sign(candidates, original, error) || !sign(candidates, file, error))
        return false;
    if (original->signature && file->signature)
        *similarity = git_hashsig_compare(original->signature, file->signature);
    return true;
}

bool rename_candidates_take(struct rename_candidates *candidates, const struct version *original,
                            const struct version **found, struct error *error)
{
    scoped(candidate_clear) struct rename_candidate source = {.version = original};
    struct rename_candidate *best = NULL;
    int best_score = 2 * LEAST_SIMILARITY - 1;
    for (size_t index = 0; index < candidates->count && candidates->work / 2 <= WORK_LIMIT;
         index++) {
        struct rename_candidate *file = &candidates->items[index];
        int similarity = 0;
        candidates->work += WORK_OF_A_GLANCE;
        if (!file->version)
            continue;
        if (!score(candidates, &source, file, &similarity, error))
            return false;
        /* Of two that are equally alike, the one that has kept its name. */
        int points = 2 * similarity + text_equal(path_last_name(original->path),
                                                 path_last_name(file->version->path));
        if (points > best_score) {
            best_score = points;
            best = file;
        }
    }
    *found = best ? take_pointer(&best->version) : NULL;
    return true;
}

void rename_candidates_clear(struct rename_candidates *candidates)
{
    for (size_t index = 0; index < candidates->count; index++)
        candidate_clear(&candidates->items[index]);
    free(candidates->items);
}
