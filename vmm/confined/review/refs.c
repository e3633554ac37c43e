/* Git's small files of text: references, configuration and pointers. */
#include <stdlib.h>
#include <string.h>

#include "vmm/base/path.h"
#include "vmm/confined/review/answers.h"
#include "vmm/shared/packs/git_config.h"

#define POINTER "gitdir: "

enum {
    CONFIG_SIZE_LIMIT = 4 << 20
};

/* The text of a regular file there of at most `limit` bytes, or NULL. Allocated. */
static char *read_text(struct packs *packs, const struct item *directory, const char *path,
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

/* Likewise, from the next item of the question. */
static char *read_asked(struct answering *answering, const char *path, size_t limit)
{
    const struct item item = wire_get_item(&answering->question);
    return read_text(answering->packs, &item, path, limit);
}

void answer_git_pointer(struct answering *answering)
{
    scoped_free char *text = read_asked(answering, "", PATH_MAX);
    bool points = text && text_starts_with(text, POINTER);
    if (points)
        text[strcspn(text, "\r\n")] = '\0';
    wire_put_text(&answering->answer, points ? text + strlen(POINTER) : "");
}

static void note_format(void *is_sha256, const char *key, bool qualified, const char *value)
{
    if (!qualified && text_equal(key, "extensions.objectformat"))
        *(bool *)is_sha256 = text_equal(value, "sha256");
}

void answer_hash_format(struct answering *answering)
{
    bool is_sha256 = false;
    scoped_free char *text = read_asked(answering, "config", CONFIG_SIZE_LIMIT);
    git_config_visit(text ?: "", note_format, &is_sha256);
    wire_put_u8(&answering->answer, is_sha256);
}

struct ref {
    char *name, *value;
    bool is_loose;
};

struct loader {
    struct packs *packs;
    struct ref *refs;
    size_t count, visited;
    size_t size; /* of the names and values */
    bool is_partial;
};

static void loader_clear(struct loader *loader)
{
    for (size_t index = 0; index < loader->count; index++) {
        free(loader->refs[index].name);
        free(loader->refs[index].value);
    }
    free(loader->refs);
}

static void add(struct loader *loader, const char *name, const char *value, bool is_loose)
{
    bool valid = git_ref_is_valid_value(value);
    loader->size += valid ? strlen(name) + strlen(value) : 0;
    if (valid && loader->count < READER_REF_LIMIT &&
        loader->size < 2 * (size_t)READER_GIT_LIST_LIMIT)
        *array_append(loader->refs, loader->count) =
            (struct ref){text_copy(name), text_copy(value), is_loose};
    else
        loader->is_partial = true;
}

static void add_file(struct loader *loader, const char *name, const struct item *file)
{
    scoped_free char *value = read_text(loader->packs, file, "", 2 * GIT_REF_NAME_LIMIT);
    if (value)
        value[strcspn(value, "\r\n")] = '\0';
    add(loader, name, value, true);
}

static bool add_loose(void *context, const char *path, const struct item *item, struct error *error)
{
    struct loader *loader = context;
    scoped_free char *name = path_join("refs", path);
    if (item->mode && !S_ISDIR(item->mode) && git_ref_is_valid_name(name))
        add_file(loader, name, item);
    return ++loader->visited < READER_REF_LIMIT || failure(error, "too many references");
}

static void add_packed(struct loader *loader, const struct item *directory)
{
    const struct item file = git_file_find(loader->packs, directory, "packed-refs");
    scoped_free char *text = read_text(loader->packs, &file, "", READER_GIT_LIST_LIMIT);
    loader->is_partial |= file.mode && !text;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        size_t length = git_name_length(line);
        if (length > 0 && line[length] == ' ' && git_ref_is_valid_name(line + length + 1)) {
            line[length] = '\0';
            add(loader, line + length + 1, line, false);
        }
    }
}

static int by_name_loose_first(const void *first, const void *second)
{
    const struct ref *one = first, *other = second;
    return strcmp(one->name, other->name) ?: other->is_loose - one->is_loose;
}

void answer_refs(struct answering *answering)
{
    struct packs *packs = answering->packs;
    scoped(loader_clear) struct loader loader = {.packs = packs};
    const struct item directory = wire_get_item(&answering->question);
    const struct item head = git_file_find(packs, &directory, "HEAD");
    const struct item loose = git_file_find(packs, &directory, "refs");
    struct error unreadable;
    if (head.mode)
        add_file(&loader, "HEAD", &head);
    if (!packs_walk(packs, &loose, add_loose, &loader, &unreadable) ||
        git_file_find(packs, &directory, "reftable").mode)
        loader.is_partial = true;
    add_packed(&loader, &directory);
    if (loader.count > 0)
        qsort(loader.refs, loader.count, sizeof *loader.refs, by_name_loose_first);

    wire_put_u8(&answering->answer, loader.is_partial);
    for (size_t index = 0; index < loader.count;) {
        const struct ref *ref = &loader.refs[index];
        while (index < loader.count && text_equal(loader.refs[index].name, ref->name))
            index++;
        wire_put_text(&answering->answer, ref->name);
        wire_put_text(&answering->answer, ref->value);
        wire_put_u8(&answering->answer, ref->is_loose);
        wire_put_u8(&answering->answer, !loader.refs[index - 1].is_loose);
    }
}

void answer_packed_refs_without(struct answering *answering)
{
    scoped_free char *text = read_asked(answering, "packed-refs", READER_GIT_LIST_LIMIT);
    scoped_text_list struct text_list names = {0};
    wire_get_text_list(&answering->question, &names);
    bool dropping = false;
    for (char *rest = text, *line; (line = git_next_line(&rest));) {
        size_t length = git_name_length(line);
        /* Such a line says what the tag before it names. */
        if (line[0] != '^')
            dropping = length > 0 && line[length] == ' ' &&
                       text_list_holds_sorted(&names, line + length + 1);
        if (!dropping)
            git_put_line(&answering->answer, "", line);
    }
}

void answer_shallow_union(struct answering *answering)
{
    scoped_free char *old = read_asked(answering, "", READER_GIT_LIST_LIMIT);
    scoped_free char *new = read_asked(answering, "", READER_GIT_LIST_LIMIT);
    scoped_free char *both = text_format("%s%s", old ?: "", new ?: "");
    scoped_text_list struct text_list commits = {0};
    for (char *rest = both, *line; (line = git_next_line(&rest));) {
        if (git_name_length(line))
            text_list_add(&commits, line);
    }
    text_list_sort(&commits);
    for (size_t index = 0; index < commits.count; index++) {
        if (index == 0 || !text_equal(commits.items[index - 1], commits.items[index]))
            git_put_line(&answering->answer, "", commits.items[index]);
    }
}

void answer_lfs_pointer(struct answering *answering)
{
    const struct wire_reader *file = &answering->question;
    scoped_free char *text = text_format("%.*s", (int)file->size, (const char *)file->data);
    const char *hash = strstr(text, "\noid sha256:"), *count = strstr(text, "\nsize ");
    hash = hash ? hash + strlen("\noid sha256:") : "";
    count = count ? count + strlen("\nsize ") : "";
    bool is_pointer = strlen(text) == file->size &&
                      (text_starts_with(text, "version https://git-lfs.github.com/spec/v1") ||
                       text_starts_with(text, "version https://hawser.github.com/spec/v1")) &&
                      git_name_length(hash) == 64 && strspn(count, "0123456789") > 0;
    wire_put_u8(&answering->answer, is_pointer);
    if (!is_pointer)
        return;
    scoped_free char *name = text_format("%.64s", hash);
    wire_put_text(&answering->answer, name);
    wire_put_u64(&answering->answer, strtoull(count, NULL, 10));
}
