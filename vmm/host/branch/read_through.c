/*
 * A guest caches what it reads through for good. So the baseline is compared with the host, and the
 * differences with those last seen, which FILE_MOVED lists as "FINGERPRINT PATH". Only a new
 * difference costs the guest anything.
 */
#include "vmm/host/branch/read_through.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

#include "vmm/base/checksum.h"
#include "vmm/base/path.h"
#include "vmm/host/branch/branch.h"
#include "vmm/host/grants/shares.h"
#include "vmm/host/project/paths.h"
#include "vmm/host/sandbox/share_rules.h"
#include "vmm/host/store/file_names.h"
#include "vmm/shared/paths/baseline.h"
#include "vmm/shared/paths/host.h"
#include "vmm/shared/paths/journal.h"

enum {
    PATH_OFFSET = 17,
    REFRESHED_LIMIT = 512,      /* beyond it the guest drops all its caches */
    SEEN_SIZE_LIMIT = 64 << 20, /* a longer list is forgotten */
};

uint64_t read_through_measure(const struct sandbox *sandbox)
{
    scoped_free char *journal = entry_file(&sandbox->entry, FILE_BASELINE);
    struct stat status;
    return sandbox->specification.mode == WORKSPACE_BRANCH && stat(journal, &status) == 0 &&
                   status.st_size > JOURNAL_HEADER_SIZE
               ? status.st_size
               : 0;
}

struct survey {
    const struct sandbox *sandbox;
    struct base *base;
    struct host_watch *watch;
    int root;
    struct baseline *baseline;
    struct path_rules *withheld; /* NULL until there is a difference */
    struct text_list differences;
};

static void survey_close(struct survey *survey)
{
    close_fd(&survey->root);
    baseline_cleanup(&survey->baseline);
    path_rules_cleanup(&survey->withheld);
    text_list_clear(&survey->differences);
}

/* Differences are told to the guest, so a forged record must not ask about what it may not see. */
static bool load_withheld(struct survey *survey, struct error *error)
{
    const struct sandbox *sandbox = survey->sandbox;
    const char *workspace = sandbox->specification.workspace;
    scoped_path_rule_lists struct path_rule_lists lists = {0};
    if (!share_rules_for_reading(&sandbox->specification, workspace, &lists, error))
        return false;

    scoped_text_list struct text_list hidden = {0};
    shares_list_hidden(sandbox->runtime, &hidden);
    for (size_t index = 0; index < hidden.count; index++)
        paths_cover(workspace, hidden.items[index], NULL, &lists.deny);
    survey->withheld = path_rules_create(&lists, error);
    return survey->withheld != NULL;
}

static bool find_lower(struct base *base, const char *path, struct item *item, struct error *error)
{
    return packs_find(base->packs, &base->roots.lower, path, item, error);
}

static void watch_directory(const struct survey *survey, const char *path)
{
    scoped_fd int directory =
        survey->watch ? fs_host_open(survey->root, path, O_PATH | O_DIRECTORY) : -1;
    if (directory >= 0)
        host_watch_add(survey->watch, directory);
}

/* What cannot be examined is missing. */
static struct baseline_record watch_and_observe(const struct survey *survey, const char *path)
{
    scoped_fd int fd = fs_host_open(survey->root, path, O_PATH);
    if (fd >= 0 && survey->watch)
        host_watch_add(survey->watch, fd);
    struct stat status;
    return journal_describe(path, fd >= 0 && fstat(fd, &status) == 0 ? &status : NULL);
}

/* A directory whose entries changed is listed with a slash after it. */
static bool compare_record(struct survey *survey, const struct baseline_record *record,
                           struct error *error)
{
    struct item lower;
    if (!find_lower(survey->base, record->path, &lower, error))
        return false;
    if (!item_is_through(&lower))
        return true;
    /* The tree lists only the outermost, whose directory has no record. */
    scoped_free char *parent = lower.mode ? path_parent(record->path) : NULL;
    if (parent)
        watch_directory(survey, parent);

    const struct baseline_record now = watch_and_observe(survey, record->path);
    enum baseline_change change = baseline_compare(record, &now);
    if (change == BASELINE_UNCHANGED)
        return true;
    if (!survey->withheld && !load_withheld(survey, error))
        return false;
    if (path_rules_match(survey->withheld, PATH_RULE_DENY, now.path))
        return true;

    const uint64_t facts[] = {now.mode, now.inode, now.size, now.changed.tv_sec,
                              now.changed.tv_nsec};
    scoped_free char *entry =
        text_format("%016" PRIx64 " %s%s", checksum_bytes(facts, sizeof facts, 0), now.path,
                    change == BASELINE_ENTRIES ? "/" : "");
    text_list_add(&survey->differences, entry);
    return true;
}

static int open_workspace(const struct sandbox *sandbox)
{
    return shares_has_workspace(&sandbox->specification)
               ? open(sandbox->specification.workspace, O_RDONLY | O_DIRECTORY | O_CLOEXEC)
               : -1;
}

static bool find_differences(struct survey *survey, struct error *error)
{
    scoped_free char *journal = entry_file(&survey->sandbox->entry, FILE_BASELINE);
    survey->root = read_through_measure(survey->sandbox) ? open_workspace(survey->sandbox) : -1;
    if (survey->root < 0)
        return true;
    if (!(survey->baseline = baseline_load(journal, error)))
        return false;

    size_t count;
    const struct baseline_record *records = baseline_records(survey->baseline, &count);
    for (size_t index = 0; index < count; index++) {
        if (!compare_record(survey, &records[index], error))
            return false;
    }
    text_list_sort(&survey->differences);
    return true;
}

static void read_seen(const struct sandbox *sandbox, struct text_list *seen)
{
    scoped_free char *path = entry_file(&sandbox->entry, FILE_MOVED);
    scoped_writer struct wire_writer contents = {0};
    struct error absent;
    if (!files_read(path, SEEN_SIZE_LIMIT, &contents, &absent))
        return;
    struct wire_reader reader = wire_reader_of(contents.data, contents.size);
    for (uint32_t count = wire_get_u32(&reader); count > 0 && !reader.failed; count--) {
        const char *entry = wire_get_text(&reader);
        if (strlen(entry) < PATH_OFFSET)
            break;
        text_list_add(seen, entry);
    }
    text_list_sort(seen);
}

static bool write_seen(const struct sandbox *sandbox, const struct text_list *seen,
                       struct error *error)
{
    scoped_free char *path = entry_file(&sandbox->entry, FILE_MOVED);
    scoped_writer struct wire_writer contents = {0};
    wire_put_text_list(&contents, seen);
    return files_replace(path, contents.data, contents.size, DURABILITY_PROCESS, error);
}

/* Adds the paths of the sorted entries of `first` that the sorted `second` lacks. */
static void subtract(const struct text_list *first, const struct text_list *second,
                     struct text_list *paths)
{

    size_t other = 0;
    for (size_t index = 0; index < first->count; index++) {
        const char *entry = first->items[index];
        while (other < second->count && strcmp(second->items[other], entry) < 0)
            other++;
        if (other < second->count && text_equal(second->items[other], entry))
            continue;

        text_list_add(paths, entry + PATH_OFFSET);
    }
}

/* The pinned directory above has a time that never changes, so only a full drop renews its listing.
 */
static bool changes_pinned_listing(struct base *base, const struct text_list *moved)
{
    for (size_t index = 0; index < moved->count; index++) {
        const char *path = moved->items[index];
        struct item lower;
        struct error damage;
        if (path[0] && path[strlen(path) - 1] != '/' &&
            (!find_lower(base, path, &lower, &damage) || lower.mode))
            return true;
    }
    return false;
}

bool read_through_follow(struct sandbox *sandbox, struct base *base, struct host_watch *watch,
                         struct error *error)
{
    scoped(survey_close) struct survey survey = {sandbox, base, watch, .root = -1};
    scoped_text_list struct text_list seen = {0};
    scoped_text_list struct text_list moved = {0};
    if (!find_differences(&survey, error))
        return false;
    if (survey.root < 0)
        return true;
    read_seen(sandbox, &seen);
    subtract(&survey.differences, &seen, &moved);
    /* A difference that has gone was undone on the host, or has since been accepted. */
    subtract(&seen, &survey.differences, &moved);
    if (moved.count == 0)
        return true;
    if (moved.count > REFRESHED_LIMIT || changes_pinned_listing(base, &moved))
        text_list_clear(&moved);
    return branch_refresh(sandbox, &moved, error) &&
           write_seen(sandbox, &survey.differences, error);
}

bool read_through_accept(const struct sandbox *sandbox, struct base *base,
                         const struct text_list *paths, struct error *error)
{
    scoped_free char *journal = entry_file(&sandbox->entry, FILE_BASELINE);
    scoped_fd int root = open_workspace(sandbox);
    for (size_t index = 0; root >= 0 && index < paths->count; index++) {
        struct item lower;
        if (!find_lower(base, paths->items[index], &lower, error))
            return false;
        if (!item_is_through(&lower))
            continue;
        if (!baseline_record_again(journal, root, paths->items[index], error))
            return false;
        base->roots.flags |= ROOTS_STALE;
    }
    return true;
}

bool read_through_accept_all(const struct sandbox *sandbox, struct base *base, struct error *error)
{
    scoped(survey_close) struct survey survey = {sandbox, base, .root = -1};
    scoped_text_list struct text_list paths = {0};
    if (!find_differences(&survey, error))
        return false;
    subtract(&survey.differences, &(struct text_list){0}, &paths);
    for (size_t index = 0; index < paths.count; index++) {
        char *path = paths.items[index];
        if (path[0] && path[strlen(path) - 1] == '/')
            path[strlen(path) - 1] = '\0';
    }
    return read_through_accept(sandbox, base, &paths, error);
}
