/* Finding the newest value of a git reference whose commit was written whole, from its log. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "vmm/base/path.h"
#include "vmm/confined/review/answers.h"

enum {
    LOADED_LIMIT = 256 << 20,
    PACK_FILE_LIMIT = 1024,
    ENTRY_LIMIT = 100, /* of a log, from its end; only the last seconds can be in doubt */
};

struct doubts_git {
    struct packs *packs;
    struct item written; /* the guest's tree, doubts and all */
    struct item whole;   /* and without them */
    uint64_t *loaded;    /* bytes of logs so far */
};

/* The length of the path of its git directory, with the slash; or 0 if it is no reference. */
static size_t find_git_directory(const char *path)
{
    const char *git = strstr(path, ".git/");
    const char *refs = git ? strstr(git, "/refs/") : NULL;
    if (!git || !path_is_in_git(path) || strstr(git, "/logs/"))
        return 0;
    if (refs)
        return refs + 1 - path;
    return text_equal(path_last_name(path), "HEAD") ? strlen(path) - strlen("HEAD") : 0;
}

/* Leaves `text` empty if there is no such file, or it would cost too much. */
static bool load(struct doubts_git *git, const struct item *file, struct wire_writer *text,
                 struct error *error)
{
    if (!S_ISREG(file->mode) || (file->flags & (ITEM_THROUGH | ITEM_UNFETCHED)) ||
        file->size > LOADED_LIMIT - *git->loaded)
        return true;
    *git->loaded += file->size;
    return packs_load(git->packs, file, text, error);
}

static size_t measure_name(const char *text, char terminator)
{
    size_t length = strspn(text, "0123456789abcdef");
    return (length == 40 || length == 64) && text[length] == terminator &&
                   strspn(text, "0") < length
               ? length
               : 0;
}

static bool is_free_of_doubt(const struct doubts_git *git, const char *path, bool *exists)
{
    struct item written, whole;
    struct error unreadable;
    struct packs *packs = git->packs;
    if (!packs_find(packs, &git->written, path, &written, &unreadable) ||
        !packs_find(packs, &git->whole, path, &whole, &unreadable))
        return false;
    *exists = written.mode;
    return item_same(&written, &whole);
}

/* A pack's index lists the names of its objects as they are. */
static bool is_packed(struct doubts_git *git, const char *directory, const char *name,
                      size_t length)
{
    struct packs *packs = git->packs;
    scoped_free char *path = text_format("%sobjects/pack", directory);
    uint8_t hash[32];
    struct item found;
    struct listing listing;
    struct error unreadable;
    bool exists = false;
    if (!is_free_of_doubt(git, path, &exists) ||
        !packs_find(packs, &git->whole, path, &found, &unreadable) ||
        !packs_list(packs, &found, &listing, &unreadable))
        return false;
    for (size_t at = 0; at < length; at += 2)
        hash[at / 2] = (uint8_t)strtoul((char[]){name[at], name[at + 1], '\0'}, NULL, 16);
    for (size_t index = 0; index < MIN(listing.count, PACK_FILE_LIMIT); index++) {
        scoped_writer struct wire_writer bytes = {0};
        if (text_equal(strrchr(listing_name(&listing, index), '.'), ".idx") &&
            load(git, &listing.children[index].item, &bytes, &unreadable) && bytes.size > 0 &&
            memmem(bytes.data, bytes.size, hash, length / 2))
            return true;
    }
    return false;
}

/* Git writes a commit after all that it refers to, so that is then whole too. */
static bool is_whole_commit(struct doubts_git *git, const char *directory, const char *name,
                            size_t length)
{
    scoped_free char *loose =
        text_format("%sobjects/%.2s/%.*s", directory, name, (int)length - 2, name + 2);
    bool exists = false;
    return is_free_of_doubt(git, loose, &exists) &&
           (exists || is_packed(git, directory, name, length));
}

/* A line of the log starts with the old value and the new one. Allocated, or NULL. */
static char *search_log(struct doubts_git *git, const char *directory,
                        const struct wire_writer *log)
{
    const char *start = (const char *)log->data, *end = start + log->size;
    for (int entry = 0; entry < ENTRY_LIMIT && end > start; entry++) {
        const char *previous = memrchr(start, '\n', end - start - 1);
        const char *line = previous ? previous + 1 : start;
        const char *space = memchr(line, ' ', end - line);
        size_t length = space ? measure_name(space + 1, ' ') : 0;
        if (length > 0 && is_whole_commit(git, directory, space + 1, length))
            return text_format("%.*s", (int)length, space + 1);
        end = line;
    }
    return NULL;
}

static bool mend(struct doubts_git *git, const char *path, const struct item *doubted,
                 bool *is_whole, char **commit, struct error *error)
{
    size_t length = find_git_directory(path);
    if (length == 0)
        return true;
    scoped_free char *directory = text_format("%.*s", (int)length, path);
    scoped_writer struct wire_writer value = {0};
    if (!load(git, doubted, &value, error))
        return false;
    const char *text = value.size ? (const char *)value.data : "";
    size_t name_length = measure_name(text, '\n');
    *is_whole = (text_starts_with(text, "ref: refs/") && strchr(text, '\n')) ||
                (name_length > 0 && is_whole_commit(git, directory, text, name_length));
    if (*is_whole)
        return true;

    scoped_free char *log_path = text_format("%slogs/%s", directory, path + length);
    scoped_writer struct wire_writer log = {0};
    struct item log_file;
    if (!packs_find(git->packs, &git->written, log_path, &log_file, error) ||
        !load(git, &log_file, &log, error))
        return false;
    *commit = log.size ? search_log(git, directory, &log) : NULL;
    return true;
}

void answer_mended_ref(struct answering *answering)
{
    struct doubts_git git = {.packs = answering->packs, .loaded = &answering->loaded_log_bytes};
    git.written = wire_get_item(&answering->question);
    git.whole = wire_get_item(&answering->question);
    const struct item doubted = wire_get_item(&answering->question);
    bool is_whole = false;
    scoped_free char *commit = NULL;
    answering->failed = !mend(&git, wire_get_text(&answering->question), &doubted, &is_whole,
                              &commit, &answering->error);
    wire_put_u8(&answering->answer, is_whole);
    wire_put_text(&answering->answer, commit);
}
