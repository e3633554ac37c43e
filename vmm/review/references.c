#include "vmm/review/references.h"

#include <string.h>

#include "vmm/review/library.h"

enum {
    REFERENCE_SIZE_LIMIT = 4096,
    PACKED_SIZE_LIMIT = 64 << 20,
    INDIRECTION_LIMIT = 5,
};

struct view {
    const struct destination *destination;
    const struct changeset *changeset;
};

/* A file in .git as the guest sees it, or NULL. Allocated. */
static char *read_text(struct view view, const char *name, size_t limit)
{
    scoped_free char *path = path_join(".git", name);
    const struct destination *destination = view.destination;
    const struct changeset_entry *entry = changeset_find(view.changeset, path);
    struct version version = entry ? entry->version : version_absent(path);
    int base = destination->frozen >= 0 ? destination->frozen : destination->root;
    struct error ignored;
    if (path_rules_match(destination->rules, PATH_RULE_DENY, path) ||
        (!changeset_covers(view.changeset, path) &&
         !version_observe(&version, base, path, &ignored)))
        return NULL;
    scoped_writer struct wire_writer contents = {0};
    if (!S_ISREG(version.mode) || version.size > limit ||
        !version_load(&version, &contents, &ignored))
        return NULL;
    return text_copy((const char *)contents.data);
}

static bool parse_hash(const char *text, git_oid *hash)
{
    return strspn(text, "0123456789abcdef") == GIT_OID_HEXSZ && git_oid_fromstr(hash, text) == 0;
}

/* Takes lines off packed-refs up to the next reference, and returns its name; NULL at the end. */
static const char *next_packed(char **rest, git_oid *hash)
{
    for (const char *line; (line = strsep(rest, "\n"));) {
        if (parse_hash(line, hash) && line[GIT_OID_HEXSZ] == ' ')
            return line + GIT_OID_HEXSZ + 1;
    }
    return NULL;
}

static bool resolve(struct view view, const char *name, int indirections, git_oid *hash)
{
    int valid = 0;
    if (indirections > INDIRECTION_LIMIT || git_reference_name_is_valid(&valid, name) < 0 || !valid)
        return false;
    scoped_free char *text = read_text(view, name, REFERENCE_SIZE_LIMIT);
    if (text) {
        *strchrnul(text, '\n') = '\0';
        return text_starts_with(text, "ref: refs/")
                   ? resolve(view, text + strlen("ref: "), indirections + 1, hash)
                   : parse_hash(text, hash);
    }
    scoped_free char *packed = read_text(view, "packed-refs", PACKED_SIZE_LIMIT);
    char *rest = packed;
    for (const char *found; (found = next_packed(&rest, hash));) {
        if (text_equal(found, name))
            return true;
    }
    return false;
}

bool references_find_head(const struct destination *destination, const struct changeset *changeset,
                          git_oid *head)
{
    return resolve((struct view){destination, changeset}, "HEAD", 0, head);
}

static bool holds_work(const char *name)
{
    return text_starts_with(name, "refs/heads/") || text_equal(name, "refs/stash") ||
           text_equal(name, "HEAD");
}

static bool lacks(git_odb *host, const git_oid *hash)
{
    return !host || !git_odb_exists(host, hash);
}

static bool packed_are_ahead(struct view view, git_odb *host)
{
    scoped_free char *packed = read_text(view, "packed-refs", PACKED_SIZE_LIMIT);
    char *rest = packed;
    git_oid hash;
    for (const char *name; (name = next_packed(&rest, &hash));) {
        if (holds_work(name) && lacks(host, &hash))
            return true;
    }
    return false;
}

bool references_are_ahead(const struct destination *destination, const struct changeset *changeset)
{
    if (!changeset_find(changeset, ".git"))
        return false;
    struct view view = {destination, changeset};
    scoped_git(git_repository) *repository = NULL;
    scoped_git(git_odb) *host = NULL;
    if (git_repository_open(&repository, destination->path) == 0)
        git_repository_odb(&host, repository);
    for (size_t index = 0; index < changeset->count; index++) {
        const char *path = changeset->entries[index].version.path;
        if (!text_starts_with(path, ".git/") || !holds_work(path + strlen(".git/")))
            continue;
        scoped_free char *text = read_text(view, path + strlen(".git/"), REFERENCE_SIZE_LIMIT);
        git_oid hash;
        if (text && parse_hash(text, &hash) && lacks(host, &hash))
            return true;
    }
    return changeset_find(changeset, ".git/packed-refs") && packed_are_ahead(view, host);
}
