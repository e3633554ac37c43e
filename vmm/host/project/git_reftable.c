#include "vmm/host/project/git_reftable.h"

#include "vmm/base/path.h"
#include "vmm/host/project/git_layout.h"
#include "vmm/host/project/git_query.h"
#include "vmm/shared/paths/host.h"

#include <string.h>

enum {
    NAME_DEPTH_LIMIT = 16 /* of a reference that gets a file to itself */
};

struct conversion {
    struct pinner *pinner;
    const char *path;
    struct item model; /* the attributes of each file */
    struct edits *files;
};

bool git_reftable_replaces(const char *name)
{
    size_t length = strlen(name);
    if (text_equal(name, "refs") || text_equal(name, "packed-refs"))
        return true;
    /* These two may hold several lines, and so are files in any format. */
    return length >= 4 && text_equal(name + length - 4, "HEAD") &&
           !text_equal(name, "FETCH_HEAD") && !text_equal(name, "MERGE_HEAD");
}

static bool is_allowed(const struct conversion *conversion, const char *name)
{
    scoped_free char *path = path_join(conversion->path, name);
    return !path_rules_match(conversion->pinner->request->rules, PATH_RULE_DENY, path);
}

static bool put(struct conversion *conversion, const char *name, const void *bytes, size_t size,
                struct error *error)
{
    struct item item = conversion->model;
    if (!is_allowed(conversion, name))
        return true;
    if (!packer_put_bytes(conversion->pinner->packer, bytes, size, &item, error))
        return false;
    edits_add(conversion->files, name, &item);
    return true;
}

/* The tables may be a guest's work. */
static bool can_be_file(const char *reference)
{
    if (!fs_host_is_path(reference))
        return false;
    if (path_depth(reference) > 0)
        return path_depth(reference) < NAME_DEPTH_LIMIT && text_starts_with(reference, "refs/");
    return git_reftable_replaces(reference) && !strstr(reference, "refs");
}

/* Each line has an object, a name and, if the reference is symbolic, its target. */
static bool put_references(struct conversion *conversion, char *lines, struct error *error)
{
    scoped_writer struct wire_writer packed = {0};
    for (char *rest; (rest = strsep(&lines, "\n"));) {
        const char *object = strsep(&rest, " ");
        const char *name = strsep(&rest, " ");
        if (!rest || !is_allowed(conversion, name))
            continue;
        bool is_packed = !*rest && git_layout_is_common(name);
        scoped_free char *text = is_packed ? text_format("%s %s\n", object, name)
                                 : *rest   ? text_format("ref: %s\n", rest)
                                           : text_format("%s\n", object);
        if (is_packed)
            wire_put_raw(&packed, text, strlen(text));
        else if (can_be_file(name) && !put(conversion, name, text, strlen(text), error))
            return false;
    }
    return put(conversion, "packed-refs", packed.data, packed.size, error);
}

static bool list_references(const char *workspace, const struct git_place *place,
                            struct wire_writer *lines)
{
    const char *const all[] = {"--git-dir",
                               place->own,
                               "for-each-ref",
                               "--include-root-refs",
                               "--format=%(objectname) %(refname) %(symref)",
                               NULL};
    const char *const head[] = {"--git-dir", place->own, "symbolic-ref", "HEAD", NULL};
    scoped_writer struct wire_writer branch = {0};
    if (!git_query_whole(workspace, all, lines))
        return false;
    if (strstr((const char *)lines->data, " HEAD "))
        return true;
    /* It is on a branch that has no commit yet. */
    if (!git_query_whole(workspace, head, &branch))
        return false;
    wire_put_raw(lines, "- HEAD ", strlen("- HEAD "));
    wire_put_raw(lines, branch.data, branch.size + 1);
    return true;
}

static bool take_entries(struct pinner *pinner, const struct item *directory, struct edits *entries,
                         struct error *error)
{
    struct listing listing;
    if (!packs_list(packer_packs(pinner->packer), directory, &listing, error))
        return false;
    for (size_t index = 0; index < listing.count; index++) {
        if (git_reftable_replaces(listing_name(&listing, index)))
            edits_add(entries, listing_name(&listing, index), &listing.children[index].item);
    }
    return true;
}

bool git_reftable_convert(struct pinner *pinner, const struct git_place *place, const char *path,
                          int64_t changed, const struct item *previous, struct edits *entries,
                          struct error *error)
{
    struct item head = {0};
    if (previous && !packs_find(packer_packs(pinner->packer), previous, "HEAD", &head, error))
        return false;
    if (head.mode && !head.inode && head.changed == changed && !(head.flags & ITEM_RACY))
        return take_entries(pinner, previous, entries, error);

    scoped_edits struct edits files = {0};
    struct conversion conversion = {
        pinner, path, {.mode = S_IFREG | 0644, .modified = changed, .changed = changed}, &files};
    conversion.model.flags = pinner_is_racy(&conversion.model) ? ITEM_RACY : 0;
    scoped_writer struct wire_writer lines = {0};
    if (!list_references(pinner->request->directory, place, &lines))
        return true;
    static const char *const directories[] = {"refs/heads", "refs/tags"};
    for (size_t index = 0; index < ARRAY_LENGTH(directories); index++) {
        if (is_allowed(&conversion, directories[index]))
            edits_add(&files, directories[index], &(struct item){.mode = S_IFDIR | 0755});
    }
    struct item converted = {.mode = S_IFDIR | 0755};
    return put_references(&conversion, (char *)lines.data, error) &&
           edits_apply(&files, pinner->packer, &converted, error) &&
           take_entries(pinner, &converted, entries, error);
}
