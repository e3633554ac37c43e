/* `git ls-files` would renew the times of a split index, or of the trees of a sparse one. */
#include "vmm/host/project/git_tracked.h"

#include "vmm/base/files.h"
#include "vmm/base/hex.h"
#include "vmm/host/project/git_place.h"
#include "vmm/host/project/git_query.h"
#include "vmm/host/project/paths.h"
#include "vmm/shared/packs/git_index.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct entry {
    size_t name; /* its position in `names` */
    /* For a sparse directory: its tree and, once needed, the paths in that. */
    char *tree;
    struct git_tracked *inside;
};

struct git_tracked {
    const char *workspace, *own;
    bool is_known;
    struct wire_writer names;
    struct entry *entries; /* in strcmp's order */
    size_t count;
};

static bool read_index(struct git_tracked *tracked)
{
    scoped_writer struct wire_writer bytes = {0};
    struct git_index_cursor cursor;
    if (!git_place_load_index(tracked->own, &bytes) ||
        !git_index_start(&cursor, bytes.data, bytes.size)) {
        scoped_free char *path = paths_join(tracked->own, "index");
        return !files_exist(path);
    }
    for (struct git_index_record record; git_index_next(&cursor, &record);) {
        *array_append(tracked->entries, tracked->count) = (struct entry){
            .name = tracked->names.size,
            .tree = S_ISDIR(record.mode) ? hex_encode(record.hash, cursor.hash_size) : NULL};
        wire_put_raw(&tracked->names, record.path, strlen(record.path) + 1);
        if (tracked->names.size > GIT_INDEX_SIZE_LIMIT)
            return false;
    }
    return true;
}

struct git_tracked *git_tracked_load(const char *workspace, const char *own)
{
    struct git_tracked *tracked = allocate(1, sizeof *tracked);
    tracked->workspace = workspace;
    tracked->own = own;
    tracked->is_known = read_index(tracked);
    return tracked;
}

void git_tracked_destroy(struct git_tracked *tracked)
{
    for (size_t index = 0; index < tracked->count; index++) {
        free(tracked->entries[index].tree);
        if (tracked->entries[index].inside)
            git_tracked_destroy(tracked->entries[index].inside);
    }
    wire_writer_clear(&tracked->names);
    free(tracked->entries);
    free(tracked);
}

static struct git_tracked *load_tree(const struct git_tracked *outer, const char *tree)
{
    const char *const arguments[] = {"--git-dir",   outer->own,    "ls-tree", "-rz",
                                     "--name-only", "--full-tree", tree,      NULL};
    struct git_tracked *tracked = allocate(1, sizeof *tracked);
    tracked->is_known = git_query_whole(outer->workspace, arguments, &tracked->names);
    for (size_t at = 0; at < tracked->names.size;
         at += strlen((const char *)tracked->names.data + at) + 1)
        *array_append(tracked->entries, tracked->count) = (struct entry){.name = at};
    return tracked;
}

static const char *name_at(const struct git_tracked *tracked, size_t index)
{
    return index < tracked->count ? (const char *)tracked->names.data + tracked->entries[index].name
                                  : "";
}

static size_t first_from(const struct git_tracked *tracked, const char *path)
{
    size_t low = 0;
    for (size_t high = tracked->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(name_at(tracked, middle), path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool git_tracked_may_hold(struct git_tracked *tracked, const char *path)
{
    scoped_free char *below = text_format("%s/", path);
    size_t index = first_from(tracked, path);
    if (!tracked->is_known || text_equal(name_at(tracked, index), path) ||
        text_starts_with(name_at(tracked, first_from(tracked, below)), below))
        return true;

    struct entry *before = index > 0 ? &tracked->entries[index - 1] : NULL;
    if (!before || !before->tree || !text_starts_with(path, name_at(tracked, index - 1)))
        return false;
    before->inside = before->inside ?: load_tree(tracked, before->tree);
    return git_tracked_may_hold(before->inside, path + strlen(name_at(tracked, index - 1)));
}
