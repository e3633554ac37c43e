#include "vmm/host/review/git/git_audit.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "vmm/base/path.h"
#include "vmm/host/review/files/hazard.h"
#include "vmm/shared/paths/classifier.h"

enum {
    FINDING_LIMIT = 1 << 20,
    NAMED_LIMIT = 5,
};

struct audit {
    struct git_import *import;
    const struct git_quarantine *quarantine;
    struct git_links *links;
    int root;
    struct text_list refused; /* the first few, described */
    bool refuses_more;
    struct text_list symlinks; /* whose targets are yet to be read */
    struct wire_writer symlink_blobs;
};

static void audit_clear(struct audit *audit)
{
    close_fd(&audit->root);
    text_list_clear(&audit->refused);
    text_list_clear(&audit->symlinks);
    wire_writer_clear(&audit->symlink_blobs);
}

static void check_rules(struct audit *audit, const char *path, const struct git_change *change)
{
    const struct path_rules *rules = audit->import->rules;
    const char *denial = path_rules_match(rules, PATH_RULE_DENY, path);
    const char *rule = denial ?: path_rules_match(rules, PATH_RULE_PROTECT, path);
    if (!rule && (S_ISLNK(change->old_mode) || S_ISLNK(change->new_mode)))
        rule = path_rules_forbid_symlink(rules, path);
    struct classifier *classifier = audit->import->classifier;
    if (!rule && !(classifier && classifier_judge_path(classifier, path) >= CREDENTIAL_MASKED))
        return;
    scoped_free char *printable = path_printable(path);
    scoped_free char *entry = text_format("%.200s (%s)", printable,
                                          denial ? "denied"
                                          : rule ? "protected"
                                                 : "a hidden credential");
    if (text_list_contains(&audit->refused, entry))
        return;
    if (audit->refused.count < NAMED_LIMIT)
        text_list_add(&audit->refused, entry);
    else
        audit->refuses_more = true;
}

static void caution(struct git_import *import, const char *path, const char *hazard)
{
    if (hazard)
        *array_append(import->cautions, import->caution_count) =
            (struct git_caution){text_copy(path), hazard};
}

static bool judge(void *context, const struct git_change *change, struct error *error)
{
    struct audit *audit = context;
    struct git_links *links = audit->links;
    scoped_free char *path = path_join(audit->quarantine->host.work_tree, change->path);
    if (strlen(path) >= PATH_MAX ||
        links->count + audit->symlinks.count + audit->import->caution_count > FINDING_LIMIT) {
        error->code = EFBIG;
        return git_quarantine_failure(error);
    }
    check_rules(audit, path, change);
    if (S_ISLNK(change->new_mode)) {
        text_list_add(&audit->symlinks, path);
        git_put_line(&audit->symlink_blobs, "", change->new.text);
    } else {
        caution(audit->import, path,
                hazard_find(audit->root, path, change->old_mode, change->new_mode, NULL));
    }
    bool is_link = change->new_mode == GIT_SUBMODULE_MODE;
    if (is_link || change->old_mode == GIT_SUBMODULE_MODE)
        *array_append(links->items, links->count) =
            (struct git_link){take_pointer(&path), is_link ? change->new : change->old, !is_link};
    return true;
}

static bool judge_symlinks(struct audit *audit, struct error *error)
{
    scoped_writer struct wire_writer answer = {0};
    if (audit->symlinks.count == 0)
        return true;
    if (!git_ask(&audit->quarantine->clean,
                 GIT_ARGUMENTS("cat-file", "--buffer", "--batch=%(objectsize)"),
                 &audit->symlink_blobs, &answer, error))
        return git_quarantine_failure(error);
    char *rest = (char *)answer.data;
    const char *end = rest + answer.size;
    for (size_t index = 0; index < audit->symlinks.count; index++) {
        const char *path = audit->symlinks.items[index];
        size_t size = strtoul(rest, &rest, 10);
        if (*rest++ != '\n' || size >= (size_t)(end - rest)) {
            error_set(error, "the target of a symbolic link is missing");
            return git_quarantine_failure(error);
        }
        rest[size] = '\0';
        caution(audit->import, path, hazard_find(audit->root, path, 0, S_IFLNK, rest));
        rest += size + 1;
    }
    return true;
}

static bool refuse(const struct audit *audit, struct error *error)
{
    error_set(error, "the sandbox's commits change ");
    for (size_t index = 0; index < audit->refused.count; index++)
        error_append(error, "%s%s", index ? ", " : "", audit->refused.items[index]);
    error_append(error,
                 "%s; take that out of every commit in the sandbox, or apply its other files "
                 "without --git-branch",
                 audit->refuses_more ? " and more" : "");
    return false;
}

static int by_link(const void *first, const void *second)
{
    const struct git_link *one = first, *other = second;
    return strcmp(one->path, other->path)
               ?: strcmp(one->commit.text, other->commit.text)
                      ?: one->is_removed - other->is_removed;
}

static int by_caution(const void *first, const void *second)
{
    return path_compare(((const struct git_caution *)first)->path,
                        ((const struct git_caution *)second)->path);
}

/* Sorts elements that begin with an allocated path, and returns how many differ. */
static size_t keep_distinct(void *elements, size_t count, size_t size,
                            int (*compare)(const void *, const void *))
{
    if (count == 0)
        return 0;
    qsort(elements, count, size, compare);
    char *first = elements, *kept = first;
    for (char *next = first + size; next < first + count * size; next += size) {
        if (compare(kept, next) == 0)
            free_pointer(next);
        else
            memmove(kept += size, next, size);
    }
    return (kept - first) / size + 1;
}

bool git_audit(struct git_import *import, const struct git_quarantine *quarantine,
               struct git_links *links, struct error *error)
{
    scoped(audit_clear) struct audit audit = {import, quarantine, links,
                                              .root = open(import->workspace, O_PATH | O_CLOEXEC)};
    if (!git_changes_visit(quarantine, judge, &audit, error) || !judge_symlinks(&audit, error))
        return false;
    links->count = keep_distinct(links->items, links->count, sizeof *links->items, by_link);
    import->caution_count = keep_distinct(import->cautions, import->caution_count,
                                          sizeof *import->cautions, by_caution);
    return audit.refused.count == 0 || refuse(&audit, error);
}

void git_links_clear(struct git_links *links)
{
    for (size_t index = 0; index < links->count; index++)
        free(links->items[index].path);
    free(links->items);
    *links = (struct git_links){0};
}
