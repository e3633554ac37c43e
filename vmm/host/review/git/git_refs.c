#include "vmm/host/review/git/git_refs.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "vmm/base/path.h"
#include "vmm/host/project/paths.h"
#include "vmm/host/sandbox/share_rules.h"
#include "vmm/shared/packs/git_config.h"

#define SYMBOLIC "ref: "
#define POINTER "gitdir: "

enum {
    NAME_LIMIT = 1024,
    NAME_DEPTH_LIMIT = 64,
    PACKED_SIZE_LIMIT = 64 << 20,
    CONFIG_SIZE_LIMIT = 4 << 20,
    COUNT_LIMIT = 1 << 20,
    INDIRECTION_LIMIT = 5,
};

size_t git_name_length(const char *text)
{
    size_t length = strspn(text, "0123456789abcdef");
    return length == 40 || length == 64 ? length : 0;
}

struct item git_file_find(struct packs *packs, const struct item *directory, const char *path)
{
    struct item found;
    struct error unreadable;
    bool known = packs_find(packs, directory, path, &found, &unreadable) &&
                 (S_ISDIR(found.mode) || !(found.flags & (ITEM_THROUGH | ITEM_UNFETCHED)));
    return known ? found : (struct item){0};
}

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

char *git_file_read(struct packs *packs, const struct item *directory, const char *path,
                    size_t limit)
{
    const struct item file = git_file_find(packs, directory, path);
    scoped_writer struct wire_writer contents = {0};
    struct error unreadable;
    return S_ISREG(file.mode) && file.size <= limit &&
                   packs_load(packs, &file, &contents, &unreadable)
               ? text_copy((char *)contents.data)
               : NULL;
}

char *git_directory_locate(struct packs *packs, const struct item *root, const char *work_tree)
{
    scoped_free char *own = path_join(work_tree, ".git");
    if (S_ISDIR(git_file_find(packs, root, own).mode))
        return take_pointer(&own);
    scoped_free char *text = git_file_read(packs, root, own, PATH_MAX);
    if (!text || !text_starts_with(text, POINTER))
        return NULL;
    text[strcspn(text, "\r\n")] = '\0';
    scoped_free char *start = text_format(WORKSPACE_PATH "/%s", work_tree);
    scoped_free char *joined = paths_join(start, text + strlen(POINTER));
    scoped_free char *tidy = paths_tidy(joined);
    const char *path = paths_below(tidy, WORKSPACE_PATH);
    return path && S_ISDIR(git_file_find(packs, root, path).mode) ? text_copy(path) : NULL;
}

static void note_format(void *hash_size, const char *key, bool qualified, const char *value)
{
    if (!qualified && text_equal(key, "extensions.objectformat"))
        *(size_t *)hash_size = text_equal(value, "sha256") ? 32 : 20;
}

size_t git_directory_hash_size(struct packs *packs, const struct item *directory)
{
    size_t hash_size = 20;
    scoped_free char *text = git_file_read(packs, directory, "config", CONFIG_SIZE_LIMIT);
    git_config_parse(text ?: "", note_format, &hash_size);
    return hash_size;
}

/* Enough of git's rules that the name is safe as a path, and on a line of text. */
static bool is_valid_name(const char *name)
{
    if (!text_starts_with(name, "refs/") || strlen(name) > NAME_LIMIT)
        return false;
    for (int depth = 0; depth < NAME_DEPTH_LIMIT; depth++) {
        size_t length = 0;
        while ((unsigned char)name[length] > ' ' && name[length] != '/')
            length++;
        if (length == 0 || length > NAME_MAX || name[0] == '.' ||
            (length >= 5 && memcmp(name + length - 5, ".lock", 5) == 0))
            return false;
        if (name[length] != '/')
            return name[length] == '\0';
        name += length + 1;
    }
    return false;
}

const char *git_ref_target(const char *value)
{
    return value && text_starts_with(value, SYMBOLIC) ? value + strlen(SYMBOLIC) : NULL;
}

static void add(struct git_refs *refs, const char *name, const char *value, bool is_loose)
{
    const char *target = git_ref_target(value);
    bool valid =
        target ? is_valid_name(target) : value && *value && git_name_length(value) == strlen(value);
    refs->size += valid ? strlen(name) + strlen(value) : 0;
    if (valid && refs->count < COUNT_LIMIT && refs->size < 2 * (size_t)PACKED_SIZE_LIMIT)
        *array_append(refs->items, refs->count) =
            (struct git_ref){text_copy(name), text_copy(value), is_loose, !is_loose};
    else
        refs->is_partial = true;
}

struct loader {
    struct git_refs *refs;
    struct packs *packs;
    size_t visited;
};

static void add_file(struct loader *loader, const char *name, const struct item *file)
{
    scoped_free char *value = git_file_read(loader->packs, file, "", 2 * NAME_LIMIT);
    if (value)
        value[strcspn(value, "\r\n")] = '\0';
    add(loader->refs, name, value, true);
}

static bool add_loose(void *context, const char *path, const struct item *item, struct error *error)
{
    struct loader *loader = context;
    scoped_free char *name = path_join("refs", path);
    if (item->mode && !S_ISDIR(item->mode) && is_valid_name(name))
        add_file(loader, name, item);
    return ++loader->visited < COUNT_LIMIT || failure(error, "too many references");
}

static void add_packed(struct git_refs *refs, struct packs *packs, const struct item *directory)
{
    const struct item file = git_file_find(packs, directory, "packed-refs");
    scoped_free char *text = git_file_read(packs, &file, "", PACKED_SIZE_LIMIT);
    refs->is_partial |= file.mode && !text;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        size_t length = git_name_length(line);
        if (length > 0 && line[length] == ' ' && is_valid_name(line + length + 1)) {
            line[length] = '\0';
            add(refs, line + length + 1, line, false);
        }
    }
}

static int by_name_loose_first(const void *first, const void *second)
{
    const struct git_ref *one = first, *other = second;
    return strcmp(one->name, other->name) ?: other->is_loose - one->is_loose;
}

void git_refs_load(struct git_refs *refs, struct packs *packs, const struct item *directory)
{
    struct loader loader = {refs, packs, 0};
    const struct item head = git_file_find(packs, directory, "HEAD");
    const struct item loose = git_file_find(packs, directory, "refs");
    struct error unreadable;
    if (head.mode)
        add_file(&loader, "HEAD", &head);
    if (!packs_walk(packs, &loose, add_loose, &loader, &unreadable) ||
        git_file_find(packs, directory, "reftable").mode)
        refs->is_partial = true;
    add_packed(refs, packs, directory);
    if (refs->count == 0)
        return;

    qsort(refs->items, refs->count, sizeof *refs->items, by_name_loose_first);
    struct git_ref *kept = refs->items;
    for (struct git_ref *next = kept + 1; next < refs->items + refs->count; next++) {
        if (text_equal(kept->name, next->name)) {
            kept->is_packed = true;
            free(next->name);
            free(next->value);
        } else {
            *++kept = *next;
        }
    }
    refs->count = kept + 1 - refs->items;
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
