#include "vmm/host/review/git/git_refs.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "vmm/base/path.h"
#include "vmm/host/project/paths.h"
#include "vmm/host/reader/reader.h"
#include "vmm/host/sandbox/share_rules.h"

enum {
    INDIRECTION_LIMIT = 5
};

bool git_file_is_blocked(struct packs *packs, const struct item *directory, const char *path)
{
    scoped_free char *above = text_copy(path);
    for (char *slash; (slash = strrchr(above, '/'));) {
        *slash = '\0';
        struct item found;
        struct error unreadable;
        if (!packs_find(packs, directory, above, &found, &unreadable))
            return true;
        if (found.mode)
            return !S_ISDIR(found.mode);
    }
    return false;
}

static struct wire_reader ask_about(struct packs *packs, enum reader_question question,
                                    const struct item *item, size_t limit)
{
    scoped_writer struct wire_writer payload = {0};
    wire_put_item(&payload, item);
    return reader_ask(packs, question, &payload, limit);
}

char *git_directory_locate(struct packs *packs, const struct item *root, const char *work_tree)
{
    scoped_free char *own = path_join(work_tree, ".git");
    const struct item found = git_file_find(packs, root, own);
    if (!S_ISREG(found.mode))
        return S_ISDIR(found.mode) ? take_pointer(&own) : NULL;
    struct wire_reader answer = ask_about(packs, ASK_GIT_POINTER, &found, 2 * (size_t)PATH_MAX);
    const char *target = wire_get_text(&answer);
    if (!reader_accept(packs, wire_finished(&answer)) || !*target)
        return NULL;
    scoped_free char *start = text_format(WORKSPACE_PATH "/%s", work_tree);
    scoped_free char *joined = paths_join(start, target);
    scoped_free char *tidy = paths_tidy(joined);
    const char *path = paths_below(tidy, WORKSPACE_PATH);
    return path && S_ISDIR(git_file_find(packs, root, path).mode) ? text_copy(path) : NULL;
}

size_t git_directory_hash_size(struct packs *packs, const struct item *directory)
{
    scoped_writer struct wire_writer question = {0};
    wire_put_item(&question, directory);
    return reader_ask_whether(packs, ASK_HASH_FORMAT, &question) ? 32 : 20;
}

bool git_staged_same(struct packs *packs, const struct item *first, const struct item *second)
{
    const struct item one = git_file_find(packs, first, "index");
    const struct item other = git_file_find(packs, second, "index");
    scoped_writer struct wire_writer question = {0};
    wire_put_item(&question, first);
    wire_put_item(&question, second);
    return item_same(&one, &other) || reader_ask_whether(packs, ASK_STAGED_SAME, &question);
}

static bool take_ref(struct git_refs *refs, struct wire_reader *answer)
{
    const char *name = wire_get_text(answer);
    const char *value = wire_get_text(answer);
    bool is_loose = wire_get_u8(answer);
    bool is_packed = wire_get_u8(answer);
    if (answer->failed || !(text_equal(name, "HEAD") || git_ref_is_valid_name(name)) ||
        !git_ref_is_valid_value(value) || refs->count == READER_REF_LIMIT ||
        (refs->count > 0 && strcmp(refs->items[refs->count - 1].name, name) >= 0))
        return false;
    *array_append(refs->items, refs->count) =
        (struct git_ref){text_copy(name), text_copy(value), is_loose, is_packed};
    return true;
}

void git_refs_load(struct git_refs *refs, struct packs *packs, const struct item *directory)
{
    struct wire_reader answer =
        ask_about(packs, ASK_REFS, directory, 3 * (size_t)READER_GIT_LIST_LIMIT);
    bool is_partial = wire_get_u8(&answer), is_valid = !answer.failed;
    while (is_valid && answer.size > 0)
        is_valid = take_ref(refs, &answer);
    refs->is_partial = !reader_accept(packs, is_valid) || is_partial;
}

void git_refs_clear(struct git_refs *refs)
{
    for (size_t index = 0; index < refs->count; index++) {
        free(refs->items[index].name);
        free(refs->items[index].value);
    }
    free(refs->items);
    *refs = (struct git_refs){0};
}

static int compare_with_name(const void *name, const void *ref)
{
    return strcmp(name, ((const struct git_ref *)ref)->name);
}

const struct git_ref *git_refs_find(const struct git_refs *refs, const char *name)
{
    return refs->count == 0
               ? NULL
               : bsearch(name, refs->items, refs->count, sizeof *refs->items, compare_with_name);
}

const char *git_refs_value(const struct git_refs *refs, const char *name)
{
    const struct git_ref *ref = git_refs_find(refs, name);
    return ref ? ref->value : NULL;
}

const char *git_refs_resolve(const struct git_refs *refs, const char *name)
{
    for (int step = 0; step <= INDIRECTION_LIMIT; step++) {
        const char *value = git_refs_value(refs, name);
        name = git_ref_target(value);
        if (!name)
            return value;
    }
    return NULL;
}
