/*
 * A guest caches its base for good. So before each command the baseline is compared with the host,
 * and the differences with those last seen, which FILE_MOVED lists as "FINGERPRINT PATH". Only a
 * new difference costs the guest its caches and the user a warning.
 */
#include "vmm/sandbox/base_changes.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "devices/fs/baseline.h"
#include "vmm/base/files.h"
#include "vmm/sandbox/branch.h"
#include "vmm/sandbox/share_rules.h"
#include "vmm/sandbox/shares.h"
#include "vmm/snapshot/checksum.h"
#include "vmm/workspace/paths.h"

/* An entry that matches no difference, and so forces a refresh without a warning. */
#define STALE "stale"
enum {
    PATH_OFFSET = 17,
    NAMED_LIMIT = 8,
    REFRESHED_LIMIT = 512,
    SEEN_SIZE_LIMIT = 64 << 20, /* a longer list is forgotten, and the warning given again */
};

struct base {
    int root;
    char *journal;
    struct baseline *baseline;
    struct path_rules *withheld; /* NULL until there is a difference */
};

static void base_close(struct base *base)
{
    close_fd(&base->root);
    free(base->journal);
    baseline_cleanup(&base->baseline);
    path_rules_cleanup(&base->withheld);
}

static bool base_open(struct base *base, const struct sandbox *sandbox, struct error *error)
{
    const char *workspace = sandbox->specification.workspace;
    base->root = open(workspace, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (base->root < 0)
        return failure_errno(error, "cannot open the workspace %s", workspace);
    base->journal = entry_file(&sandbox->entry, FILE_BASELINE);
    base->baseline = baseline_load(base->journal, error);
    return base->baseline != NULL;
}

/* Differences are told to the guest, so a forged record must not ask about what it may not see. */
static bool load_withheld(struct base *base, const struct sandbox *sandbox, struct error *error)
{
    const char *workspace = sandbox->specification.workspace;
    scoped_path_rule_lists struct path_rule_lists lists = {0};
    if (!share_rules_for_reading(&sandbox->specification, workspace, &lists, error))
        return false;
    scoped_text_list struct text_list hidden = {0};
    shares_list_hidden(sandbox->runtime, &hidden);
    for (size_t index = 0; index < hidden.count; index++)
        paths_cover(workspace, hidden.items[index], NULL, &lists.deny);
    base->withheld = path_rules_create(&lists, error);
    return base->withheld != NULL;
}

static bool is_withheld(const struct base *base, const char *path)
{
    return path[0] && path_rules_match(base->withheld, PATH_RULE_DENY, path);
}

static void add_difference(struct text_list *differences, const struct baseline_record *now,
                           const char *suffix)
{
    const uint64_t facts[] = {now->mode, now->inode, now->size, now->changed.tv_sec,
                              now->changed.tv_nsec};
    scoped_free char *entry = text_format(
        "%016" PRIx64 " %s%s", checksum_bytes(facts, sizeof facts, 0), now->path, suffix);
    text_list_add(differences, entry);
}

/* By its birth where the filesystem records that, as an old file may have been changed since. */
static bool is_newer(int root, const char *path, const struct timespec *then)
{
    scoped_fd int fd = files_open_beneath(root, path, O_PATH | O_NOFOLLOW);
    struct statx status;
    if (fd < 0 || statx(fd, "", AT_EMPTY_PATH, STATX_BTIME | STATX_CTIME, &status) < 0)
        return false;
    struct statx_timestamp time =
        status.stx_mask & STATX_BTIME ? status.stx_btime : status.stx_ctime;
    return time.tv_sec > then->tv_sec ||
           (time.tv_sec == then->tv_sec && time.tv_nsec > then->tv_nsec);
}

/* The guest never asked for what was added to a directory, so that has no record of its own. */
static void add_new_entries(const struct sandbox *sandbox, const struct base *base,
                            const struct baseline_record *directory, struct text_list *differences)
{
    const char *separator = directory->path[0] ? "/" : "";
    scoped_free char *host =
        text_format("%s/%s", sandbox->specification.workspace, directory->path);
    scoped_text_list struct text_list names = {0};
    struct error unreadable;
    files_list(host, &names, &unreadable);
    for (size_t index = 0; index < names.count; index++) {
        scoped_free char *path =
            text_format("%s%s%s", directory->path, separator, names.items[index]);
        if (!baseline_find(base->baseline, path) && !is_withheld(base, path) &&
            is_newer(base->root, path, &directory->changed))
            add_difference(differences, &(struct baseline_record){.path = path}, "");
    }
}

/* A directory whose entries changed is listed with a slash after it. */
static bool find_differences(const struct sandbox *sandbox, struct base *base,
                             struct text_list *differences, struct error *error)
{
    size_t count;
    const struct baseline_record *records = baseline_records(base->baseline, &count);
    for (size_t index = 0; index < count; index++) {
        struct baseline_record now;
        struct error unreadable;
        if (!baseline_observe(base->root, records[index].path, &now, &unreadable))
            now = (struct baseline_record){.path = records[index].path};
        enum baseline_change change = baseline_compare(&records[index], &now);
        if (change == BASELINE_UNCHANGED)
            continue;
        if (!base->withheld && !load_withheld(base, sandbox, error))
            return false;
        if (is_withheld(base, now.path))
            continue;
        add_difference(differences, &now, change == BASELINE_ENTRIES ? "/" : "");
        if (change == BASELINE_ENTRIES)
            add_new_entries(sandbox, base, &records[index], differences);
    }
    text_list_sort(differences);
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
        if (strlen(entry) < PATH_OFFSET && !text_equal(entry, STALE))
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
static bool subtract(const struct text_list *first, const struct text_list *second,
                     struct text_list *paths)
{
    bool any = false;
    size_t other = 0;
    for (size_t index = 0; index < first->count; index++) {
        const char *entry = first->items[index];
        while (other < second->count && strcmp(second->items[other], entry) < 0)
            other++;
        if (other < second->count && text_equal(second->items[other], entry))
            continue;
        any = true;
        if (strlen(entry) >= PATH_OFFSET)
            text_list_add(paths, entry + PATH_OFFSET);
    }
    return any;
}

static bool is_worth_naming(const char *path)
{
    return path[0] && path[strlen(path) - 1] != '/' && !text_starts_with(path, ".git/");
}

/* The user's own git commands change .git all day, so it is named only once, and last. */
static void warn(const struct sandbox *sandbox, struct text_list *paths)
{
    scoped_writer struct wire_writer names = {0};
    size_t count = 0;
    bool git_changed = false;
    text_list_sort(paths);
    for (size_t index = 0; index < paths->count; index++) {
        const char *path = paths->items[index];
        git_changed |= text_starts_with(path, ".git/") && !text_equal(path, ".git/") &&
                       !text_equal(path, ".git/index");
        if (!is_worth_naming(path) || (index > 0 && text_equal(path, paths->items[index - 1])) ||
            count++ >= NAMED_LIMIT)
            continue;
        scoped_free char *printable = text_printable(path, strlen(path), false);
        wire_put_raw(&names, ", ", count > 1 ? 2 : 0);
        wire_put_raw(&names, printable, strlen(printable));
    }
    scoped_free char *more =
        count > NAMED_LIMIT ? text_format(" and %zu more", count - NAMED_LIMIT) : NULL;
    if (count > 0 || git_changed)
        runtime_notify(sandbox->runtime,
                       "the workspace changed on the host under %s: %.*s%s%s; the sandbox now sees "
                       "the new versions, except of files that it has changed itself",
                       sandbox->name, (int)names.size, names.data ? (char *)names.data : "",
                       more ?: "",
                       !git_changed ? ""
                       : count > 0  ? ", .git"
                                    : ".git");
}

bool branch_follow_base(struct sandbox *sandbox, struct error *error)
{
    if (sandbox->specification.mode != WORKSPACE_BRANCH)
        return true;
    scoped(base_close) struct base base = {.root = -1};
    scoped_text_list struct text_list differences = {0};
    scoped_text_list struct text_list seen = {0};
    scoped_text_list struct text_list moved = {0};
    if (!base_open(&base, sandbox, error) || !find_differences(sandbox, &base, &differences, error))
        return false;
    read_seen(sandbox, &seen);
    bool has_new = subtract(&differences, &seen, &moved);
    if (has_new)
        warn(sandbox, &moved);
    /* A difference that has gone was undone on the host, or has since become the base. */
    if (!subtract(&seen, &differences, &moved) && !has_new)
        return true;
    /* Looking at a new name would record it as seen, and an apply could then delete it. */
    scoped_text_list struct text_list some = {0};
    for (size_t index = 0; index < moved.count && some.count < REFRESHED_LIMIT; index++) {
        const char *path = moved.items[index];
        if (baseline_find(base.baseline, path) || (path[0] && path[strlen(path) - 1] == '/'))
            text_list_add(&some, path);
    }
    scoped_fd int stream = sandbox_connect(sandbox, error);
    return stream >= 0 && guest_refresh_branch(stream, &some, error) &&
           write_seen(sandbox, &differences, error);
}

static bool mark_stale(const struct sandbox *sandbox, struct error *error)
{
    scoped_text_list struct text_list seen = {0};
    read_seen(sandbox, &seen);
    if (!text_list_contains(&seen, STALE))
        text_list_add(&seen, STALE);
    return write_seen(sandbox, &seen, error);
}

bool branch_note_applied(struct sandbox *sandbox, const struct text_list *paths,
                         struct error *error)
{
    scoped(base_close) struct base base = {.root = -1};
    scoped_text_list struct text_list all = {0};
    if (!base_open(&base, sandbox, error) || !mark_stale(sandbox, error))
        return false;
    /* Writing a path changed the directories above it too. */
    for (size_t index = 0; index < paths->count; index++) {
        scoped_free char *path = text_copy(paths->items[index]);
        text_list_add(&all, path);
        for (char *slash; (slash = strrchr(path, '/'));) {
            *slash = '\0';
            text_list_add(&all, path);
        }
    }
    text_list_add(&all, "");
    text_list_sort(&all);
    for (size_t index = 0; index < all.count; index++) {
        if ((index == 0 || !text_equal(all.items[index], all.items[index - 1])) &&
            !baseline_record_again(base.journal, base.root, all.items[index], error))
            return false;
    }
    return true;
}

bool base_changes_accept_all(struct sandbox *sandbox, struct error *error)
{
    /* The guest of a copy goes back to the frozen files, so what was applied is the user's now. */
    scoped_free char *journal = entry_file(&sandbox->entry, FILE_BASELINE);
    if (sandbox->specification.mode == WORKSPACE_COPY)
        return files_remove_tree(journal, error);
    scoped(base_close) struct base base = {.root = -1};
    scoped_text_list struct text_list differences = {0};
    scoped_text_list struct text_list paths = {0};
    if (!base_open(&base, sandbox, error) || !find_differences(sandbox, &base, &differences, error))
        return false;
    subtract(&differences, &(struct text_list){0}, &paths);
    for (size_t index = 0; index < paths.count; index++) {
        char *path = paths.items[index];
        if (path[0] && path[strlen(path) - 1] == '/')
            path[strlen(path) - 1] = '\0';
    }
    return branch_note_applied(sandbox, &paths, error);
}
