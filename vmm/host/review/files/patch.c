/*
 * The jailed reader only says where the hunks are. Their lines are printed here, from the files
 * themselves, and what lies between them must be alike. So no answer can hide a change.
 */
#include "vmm/host/review/files/patch.h"

#include <sha1.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "vmm/base/hex.h"
#include "vmm/host/reader/reader.h"
#include "vmm/shared/review/bounds.h"

enum {
    HEADING_LIMIT = 128,
    /* What a comparison costs the reader in memory, with room for arrays that have just grown. */
    COST_OF_A_LINE = 320,
    COST_OF_A_BYTE = 4,
};

struct side {
    mode_t mode; /* 0: absent */
    char *name;  /* quoted, behind a/ or b/ */
    struct wire_writer *contents;
    size_t position, line; /* how far the hunks have come, in bytes and in lines */
};

static void side_clear(struct side *side)
{
    free(side->name);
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

/* Git's name for it. */
static void put_hash(struct wire_writer *text, const struct side *side)
{
    uint8_t hash[SHA1_DIGEST_LENGTH] = {0};
    scoped_free char *header = text_format("blob %zu", side->contents->size);
    SHA1_CTX context;
    SHA1Init(&context);
    SHA1Update(&context, (uint8_t *)header, strlen(header) + 1);
    SHA1Update(&context, side->contents->data, side->contents->size);
    if (side->mode)
        SHA1Final(hash, &context);
    scoped_free char *name = hex_encode(hash, sizeof hash);
    wire_put_raw(text, name, strlen(name));
}

static void put_index(struct wire_writer *text, const struct side *old, const struct side *new)
{
    put(text, "index ");
    put_hash(text, old);
    put(text, "..");
    put_hash(text, new);
    if (old->mode == new->mode)
        put(text, " %06o", old->mode);
    put(text, "\n");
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

/* With its newline, if it has one. Empty at the end. */
static struct wire_reader take_line(struct side *side)
{
    const uint8_t *start = side->contents->data + side->position;
    size_t rest = side->contents->size - side->position;
    const uint8_t *end = memchr(start, '\n', rest);
    size_t size = end ? (size_t)(end + 1 - start) : rest;
    side->position += size;
    side->line++;
    return wire_reader_of(start, size);
}

/* Empty unless the sides have such a line as `sign` says. */
static struct wire_reader take_signed_line(struct side *old, struct side *new, uint8_t sign)
{
    const struct wire_reader line = take_line(sign == '+' ? new : old);
    if (sign == '+' || sign == '-')
        return line;
    const struct wire_reader other = take_line(new);
    bool alike = line.size == other.size && memcmp(line.data, other.data, line.size) == 0;
    return wire_reader_of(line.data, sign == ' ' && alike ? line.size : 0);
}

static void put_range(struct wire_writer *text, const struct side *side, struct wire_reader signs,
                      uint8_t own, uint8_t other)
{
    size_t count = 0;
    for (size_t index = 0; index < signs.size; index++)
        count += signs.data[index] != other;
    put(text, " %c%zu", own, side->line + (count > 0));
    if (count != 1)
        put(text, ",%zu", count);
}

static bool put_hunk(struct patch *patch, struct side *old, struct side *new,
                     struct wire_reader *answer)
{
    static const char unfinished[] = "\n\\ No newline at end of file\n";
    struct wire_writer *text = &patch->text;
    for (uint32_t alike = wire_get_u32(answer); alike > 0; alike--) {
        if (take_signed_line(old, new, ' ').size == 0)
            return false;
    }
    const struct wire_reader heading = wire_get_bytes(answer);
    const struct wire_reader signs = wire_get_bytes(answer);
    if (answer->failed || signs.size == 0 || heading.size > HEADING_LIMIT ||
        memchr(heading.data, '\n', heading.size))
        return false;

    struct patch_hunk hunk = {{text->size, 0}, {old->position, 0}, {new->position, 0}};
    wire_put_raw(text, "@@", 2);
    put_range(text, old, signs, '-', '+');
    put_range(text, new, signs, '+', '-');
    wire_put_raw(text, " @@", 3);
    wire_put_raw(text, heading.data, heading.size);
    wire_put_u8(text, '\n');
    for (const uint8_t *sign = signs.data; sign < signs.data + signs.size; sign++) {
        const struct wire_reader line = take_signed_line(old, new, *sign);
        if (line.size == 0)
            return false;
        patch->added += *sign == '+';
        patch->removed += *sign == '-';
        if (patch->only_counts)
            continue;
        wire_put_u8(text, *sign);
        wire_put_raw(text, line.data, line.size);
        if (line.data[line.size - 1] != '\n')
            wire_put_raw(text, unfinished, strlen(unfinished));
    }
    hunk.text.end = text->size;
    hunk.before.end = old->position;
    hunk.after.end = new->position;
    *array_append(patch->hunks, patch->hunk_count) = hunk;
    return true;
}

static bool rests_are_alike(const struct side *old, const struct side *new)
{
    size_t size = old->contents->size - old->position;
    return size ==
           new->contents->size - new->position &&memcmp(old->contents->data + old->position,
                                                        new->contents->data + new->position,
                                                        size) ==
           0;
}

static bool put_hunks(struct patch *patch, struct side *old, struct side *new,
                      struct wire_reader answer)
{
    /* The tab tells git where a name with spaces ends. */
    put(&patch->text, "--- %s%s\n+++ %s%s\n", label(old), strchr(label(old), ' ') ? "\t" : "",
        label(new), strchr(label(new), ' ') ? "\t" : "");
    while (answer.size > 0) {
        if (!put_hunk(patch, old, new, &answer))
            return false;
    }
    return rests_are_alike(old, new);
}

/*
 * No line of it can begin another file's patch, as those have spaces. Git checks what it makes of
 * the data against the names in the `index` line.
 */
static bool put_binary(struct patch *patch, struct wire_reader answer)
{
    scoped_free char *body = text_format("%.*s", (int)answer.size, (const char *)answer.data);
    patch->binary = true;
    wire_put_raw(&patch->text, answer.data, answer.size);
    if (strlen(body) != answer.size || !text_starts_with(body, "GIT binary patch\n") ||
        body[answer.size - 1] != '\n')
        return false;
    for (char *rest = strchr(body, '\n'), *line; (line = strsep(&rest, "\n"));) {
        if (text_starts_with(line, "literal ") || text_starts_with(line, "delta "))
            line = strchr(line, ' ') + 1;
        for (; *line; line++) {
            if ((unsigned char)*line <= ' ' || (unsigned char)*line > '~')
                return false;
        }
    }
    return true;
}

static bool is_binary(const struct side *side)
{
    return memchr(side->contents->data, 0, MIN(side->contents->size, VERSION_SNIFFED_SIZE));
}

static bool put_body(struct patch *patch, struct side *old, struct side *new, bool binary_data,
                     struct error *error)
{
    bool binary = is_binary(old) || is_binary(new);
    if (binary && !binary_data) {
        put_differs(patch, old, new);
        return true;
    }
    scoped_writer struct wire_writer question = {0};
    wire_put_bytes(&question, old->contents->data, old->contents->size);
    wire_put_bytes(&question, new->contents->data, new->contents->size);
    const struct wire_reader answer = reader_ask(
        patch->packs, binary ? ASK_BINARY_PATCH : ASK_HUNKS, &question, 16 * question.size + 1024);
    return reader_accept(patch->packs,
                         !answer.failed && (binary ? put_binary(patch, answer)
                                                   : put_hunks(patch, old, new, answer))) ||
           reader_check(patch->packs, error);
}

static uint64_t cost_of(const struct wire_writer *contents)
{
    uint64_t lines = 0;
    const uint8_t *end = contents->data + contents->size;
    for (const uint8_t *at = contents->data; (at = memchr(at, '\n', end - at)); at++)
        lines++;
    return COST_OF_A_LINE * lines + COST_OF_A_BYTE * contents->size;
}

/* Asking all the same would end the reader, and with it an apply that only wants to count lines. */
static bool has_too_many_lines(const struct side *old, const struct side *new)
{
    return !is_binary(old) && !is_binary(new) &&
           cost_of(old->contents) + cost_of(new->contents) > bounds_memory();
}

static bool abridge(struct patch *patch, const struct side *old, const struct side *new)
{
    patch->abridged = true;
    /* With an index line, git refuses the patch instead of making the file empty. */
    put(&patch->text, "index 0000000..0000000\n");
    put_differs(patch, old, new);
    return true;
}

static bool put_file(struct patch *patch, const struct version *before, const struct version *after,
                     bool binary_data, struct error *error)
{
    if (!before->mode && !after->mode)
        return true;
    scoped(side_clear) struct side old = {.mode = version_git_mode(before),
                                          .name = quote("a/", before->path),
                                          .contents = &patch->before};
    scoped(side_clear) struct side new = {.mode = version_git_mode(after),
                                          .name = quote("b/", after->path),
                                          .contents = &patch->after};
    put_modes(&patch->text, &old, &new);
    uint64_t total = patch->total + before->size + after->size;
    if (before->size > PATCH_FILE_LIMIT || after->size > PATCH_FILE_LIMIT ||
        total > PATCH_TOTAL_LIMIT)
        return abridge(patch, &old, &new);
    patch->total = total;
    if (!version_load(before, old.contents, error) || !version_load(after, new.contents, error))
        return false;
    bool alike = rests_are_alike(&old, &new);
    if (alike && old.mode && new.mode)
        return true;
    if (has_too_many_lines(&old, &new))
        return abridge(patch, &old, &new);
    if (!patch->only_counts)
        put_index(&patch->text, &old, &new);
    if (alike || put_body(patch, &old, &new, binary_data, error))
        return true;
    scoped_free char *path = path_printable(after->path);
    return failure_within(error, "cannot compare %.500s", path);
}

bool patch_make(struct patch *patch, const struct change *change, bool binary_data,
                struct error *error)
{
    patch->text.size = patch->hunk_count = patch->added = patch->removed = 0;
    patch->binary = patch->abridged = false;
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
    wire_writer_clear(&patch->before);
    wire_writer_clear(&patch->after);
    free(patch->hunks);
}

bool patch_measure(struct comparison *comparison, struct error *error)
{
    scoped(patch_clear) struct patch patch = {.packs = comparison->packs, .only_counts = true};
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
