/* libgit2 makes the hunks and binary deltas. The headers are ours, as it knows no modes here. */
#include "vmm/host/review/files/patch.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "vmm/host/review/files/library.h"

struct side {
    mode_t mode; /* 0: absent */
    char *name;  /* quoted, behind a/ or b/ */
    struct wire_writer contents;
    char hash[GIT_OID_HEXSZ + 1];
};

static void side_clear(struct side *side)
{
    free(side->name);
    wire_writer_clear(&side->contents);
}

printf_like(2) static void put(struct wire_writer *text, const char *format, ...)
{
    va_list arguments;
    scoped_free char *line = NULL;
    va_start(arguments, format);
    int length = vasprintf(&line, format, arguments);
    va_end(arguments);
    if (length < 0)
        abort();
    wire_put_raw(text, line, length);
}

/* As git does it, which leaves nothing that a terminal would act on. */
static char *quote(const char *prefix, const char *path)
{
    scoped_writer struct wire_writer body = {0};
    for (const unsigned char *byte = (const unsigned char *)path; *byte; byte++) {
        if (*byte == '"' || *byte == '\\')
            put(&body, "\\%c", *byte);
        else if (*byte < ' ' || *byte > '~')
            put(&body, "\\%03o", *byte);
        else
            wire_put_u8(&body, *byte);
    }
    const char *mark = body.size == strlen(path) ? "" : "\"";
    return text_format("%s%s%.*s%s", mark, prefix, (int)body.size, body.data, mark);
}

static bool load_side(struct side *side, const struct version *version, struct error *error)
{
    git_oid hash = {0};
    if (!version_load(version, &side->contents, error))
        return false;
    if (side->mode &&
        git_odb_hash(&hash, side->contents.data, side->contents.size, GIT_OBJECT_BLOB))
        return library_failure("cannot hash a file", error);
    git_oid_tostr(side->hash, sizeof side->hash, &hash);
    return true;
}

static void put_modes(struct wire_writer *text, const struct side *old, const struct side *new)
{
    put(text, "diff --git %s %s\n", old->name, new->name);
    if (!old->mode)
        put(text, "new file mode %06o\n", new->mode);
    else if (!new->mode)
        put(text, "deleted file mode %06o\n", old->mode);
    else if (old->mode != new->mode)
        put(text, "old mode %06o\nnew mode %06o\n", old->mode, new->mode);
}

static const char *label(const struct side *side)
{
    return side->mode ? side->name : "/dev/null";
}

static void put_differs(struct patch *patch, const struct side *old, const struct side *new)
{
    patch->binary = true;
    put(&patch->text, "Binary files %s and %s differ\n", label(old), label(new));
}

static bool put_body(struct patch *patch, const struct side *old, const struct side *new,
                     bool binary_data, struct error *error)
{
    git_diff_options options;
    git_diff_options_init(&options, GIT_DIFF_OPTIONS_VERSION);
    options.flags = binary_data ? GIT_DIFF_SHOW_BINARY : 0;
    scoped_git(git_patch) *difference = NULL;
    scoped(git_buf_dispose) git_buf printed = {0};
    size_t added = 0, removed = 0;
    if (git_patch_from_buffers(&difference, old->contents.data, old->contents.size, "file",
                               new->contents.data, new->contents.size, "file", &options) < 0 ||
        git_patch_line_stats(NULL, &added, &removed, difference) < 0 ||
        git_patch_to_buf(&printed, difference) < 0)
        return library_failure("cannot make a patch", error);
    patch->added += added;
    patch->removed += removed;
    bool binary = git_patch_get_delta(difference)->flags & GIT_DIFF_FLAG_BINARY;
    const char *body = strstr(printed.ptr, binary ? "\nGIT binary patch\n" : "\n@@ ");
    patch->binary |= binary;
    if (body && !binary) {
        /* The tab tells git where a name with spaces ends. */
        put(&patch->text, "--- %s%s\n+++ %s%s\n", label(old), strchr(label(old), ' ') ? "\t" : "",
            label(new), strchr(label(new), ' ') ? "\t" : "");
    }
    if (body)
        wire_put_raw(&patch->text, body + 1, printed.ptr + printed.size - (body + 1));
    else if (binary)
        put_differs(patch, old, new);
    return true;
}

static bool put_file(struct patch *patch, const struct version *before, const struct version *after,
                     bool binary_data, struct error *error)
{
    if (!before->mode && !after->mode)
        return true;
    scoped(side_clear) struct side old = {.mode = version_git_mode(before),
                                          .name = quote("a/", before->path)};
    scoped(side_clear) struct side new = {.mode = version_git_mode(after),
                                          .name = quote("b/", after->path)};
    put_modes(&patch->text, &old, &new);
    uint64_t total = patch->total + before->size + after->size;
    if (before->size > PATCH_FILE_LIMIT || after->size > PATCH_FILE_LIMIT ||
        total > PATCH_TOTAL_LIMIT) {
        patch->abridged = true;
        /* With an index line, git refuses the patch instead of making the file empty. */
        put(&patch->text, "index 0000000..0000000\n");
        put_differs(patch, &old, &new);
        return true;
    }
    patch->total = total;
    if (!load_side(&old, before, error) || !load_side(&new, after, error))
        return false;
    if (text_equal(old.hash, new.hash))
        return true;
    put(&patch->text, "index %s..%s", old.hash, new.hash);
    if (old.mode == new.mode)
        put(&patch->text, " %06o", old.mode);
    put(&patch->text, "\n");
    return put_body(patch, &old, &new, binary_data, error);
}

bool patch_make(struct patch *patch, const struct change *change, bool binary_data,
                struct error *error)
{
    *patch = (struct patch){.text = patch->text, .total = patch->total};
    patch->text.size = 0;
    struct version nothing = version_absent(change->path);
    const struct version *before =
        version_has_contents(&change->before) ? &change->before : &nothing;
    const struct version *after = version_has_contents(&change->after) ? &change->after : &nothing;
    if ((before->mode & S_IFMT) == (after->mode & S_IFMT))
        return put_file(patch, before, after, binary_data, error);
    return put_file(patch, before, &nothing, binary_data, error) &&
           put_file(patch, &nothing, after, binary_data, error);
}

void patch_clear(struct patch *patch)
{
    wire_writer_clear(&patch->text);
}

bool patch_measure(struct comparison *comparison, struct error *error)
{
    scoped(patch_clear) struct patch patch = {0};
    for (size_t index = 0; index < comparison->count; index++) {
        struct change *change = &comparison->changes[index];
        if (!change->selected)
            continue;
        if (!patch_make(&patch, change, false, error))
            return false;
        change->insertions = patch.added;
        change->deletions = patch.removed;
        change->binary = patch.binary;
    }
    return true;
}
