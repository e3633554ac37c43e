/*
 * A guest's changes, from the socket to the workspace: received, checked, shown and applied, and
 * then the next on top of them. An apply must write what was shown or nothing, and must leave alone
 * what is outside the workspace, denied, protected or Cordon's own.
 *
 * Covers: vmm/guest/changes_receive.c vmm/review/changeset.c vmm/review/classes.c
 * Covers: vmm/review/comparison.c vmm/review/destination.c vmm/review/hazard.c vmm/review/patch.c
 * Covers: vmm/review/references.c vmm/review/report.c vmm/review/selection.c vmm/review/staging.c
 * Covers: vmm/review/version.c
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/fuzz/tools.h"
#include "vmm/base/files.h"
#include "vmm/guest/changes.h"
#include "vmm/review/classes.h"
#include "vmm/review/library.h"
#include "vmm/review/patch.h"
#include "vmm/review/references.h"
#include "vmm/review/report.h"
#include "vmm/review/selection.h"
#include "vmm/review/transaction.h"

#define WORKSPACE "inside/work"
#define BASELINE "inside/baseline"
#define JOURNALS "inside/applying"

enum {
    OPTION_FORCE = 1,
    OPTION_IGNORED = 2,
    OPTION_GIT_DIRECTORY = 4,
    OPTION_COPY_MODE = 8,
    SPOOL_LIMIT = 150 << 10,
    ROUND_LIMIT = 2,
};

static const struct {
    const char *path;
    mode_t type;
    const char *contents;
    bool guarded;
} host_files[] = {
    {".git", S_IFDIR, NULL, false},
    {".git/HEAD", S_IFREG, "ref: refs/heads/main\n", false},
    {".git/config", S_IFREG, "[core]\n", true},
    {".git/objects", S_IFDIR, NULL, false},
    {".git/refs", S_IFDIR, NULL, false},
    {".gitignore", S_IFREG, "*.o\nbuild/\n", false},
    {"d", S_IFDIR, NULL, false},
    {"d/a", S_IFREG, "one\ntwo\n", false},
    {"d/a.o", S_IFREG, "ignored\n", false},
    {"e", S_IFDIR, NULL, false},
    {"e/.env", S_IFREG, "denied\n", true},
    {"f", S_IFREG, "text\n", false},
    {"fifo", S_IFIFO, NULL, true},
    {"link", S_IFLNK, "../../outside/file", false},
    {"out", S_IFLNK, "../../outside", false},
    {"state", S_IFDIR, NULL, true},
};

static void make_workspace(void)
{
    fuzz_require(mkdir(WORKSPACE, 0755) == 0 && link("outside/file", WORKSPACE "/hard") == 0);
    for (size_t index = 0; index < ARRAY_LENGTH(host_files); index++) {
        scoped_free char *path = path_join(WORKSPACE, host_files[index].path);
        mode_t type = host_files[index].type;
        if (type == S_IFREG)
            tools_write_file(path, host_files[index].contents);
        else
            fuzz_require((type == S_IFDIR   ? mkdir(path, 0755)
                          : type == S_IFLNK ? symlink(host_files[index].contents, path)
                                            : mkfifo(path, 0644)) == 0);
    }
    /* The guest has seen these. What it does to any other that exists is a conflict. */
    static const char *const seen[] = {"d", "d/a", "d/a.o", "e", "e/.env", "f", "hard", "out"};
    scoped_fd int root = open(WORKSPACE, O_RDONLY | O_CLOEXEC);
    struct error error;
    for (size_t index = 0; index < ARRAY_LENGTH(seen); index++)
        fuzz_succeeds(baseline_record_again(BASELINE, root, seen[index], &error));
}

static void describe_guarded(struct wire_writer *description)
{
    for (size_t index = 0; index < ARRAY_LENGTH(host_files); index++) {
        scoped_free char *path = path_join(WORKSPACE, host_files[index].path);
        if (host_files[index].guarded)
            tools_describe_tree(path, description);
    }
}

static struct destination *open_destination(uint8_t options)
{
    const struct path_rule_lists rules = {
        .deny = {(char *[]){(char[]){".env"}, NULL}, 1},
        .protect = {(char *[]){(char[]){".git/config"}, (char[]){".git/hooks"}, NULL}, 2},
    };
    const struct text_list private_paths = {(char *[]){(char[]){WORKSPACE "/state"}, NULL}, 1};
    scoped_free char *path = realpath(WORKSPACE, NULL);
    const struct destination_description description = {
        path,     options & OPTION_COPY_MODE ? "outside" : NULL,
        BASELINE, "inside/created",
        &rules,   &private_paths};
    struct error error;
    struct destination *destination = destination_open(&description, &error);
    fuzz_succeeds(destination);
    return destination;
}

static bool receive(struct wire_reader stream, struct changeset *changeset, struct error *error)
{
    scoped_fd int peer = -1;
    scoped_fd int socket = tools_stream_of(stream, &peer);
    scoped_fd int spool = tools_file_of((struct wire_reader){0});
    if (!changes_receive(socket, spool, SPOOL_LIMIT, error) ||
        !changeset_load(changeset, spool, error))
        return false;
    for (size_t index = 0; index < changeset->count; index++) {
        const struct changeset_entry *entry = &changeset->entries[index];
        const char *path = entry->version.path;
        scoped_free char *enclosed = text_format("/%s/", path);
        fuzz_require(!strstr(enclosed, "//") && !strstr(enclosed, "/./") &&
                     !strstr(enclosed, "/../"));
        fuzz_require(index == 0 || path_compare(entry[-1].version.path, path) < 0);
        fuzz_require(changeset_find(changeset, path) == entry);
    }
    return true;
}

/* Holes are read to make a patch, which is slow unless there is so much that it is abridged. */
static bool is_quick_to_show(const struct comparison *comparison)
{
    uint64_t total = 0;
    for (size_t index = 0; index < comparison->count; index++) {
        const struct change *change = &comparison->changes[index];
        total += change->before.size > PATCH_FILE_LIMIT ? 0 : change->before.size;
        total += change->after.size > PATCH_FILE_LIMIT ? 0 : change->after.size;
    }
    return total <= NOTATION_LIMIT;
}

static void check_note(const char *line)
{
    tools_require_harmless(line, strlen(line));
    fuzz_require(!strchr(line, '\n'));
}

static void show(struct comparison *comparison)
{
    scoped_free char *text = NULL;
    size_t size = 0;
    const struct report report = {comparison, open_memstream(&text, &size), true, false,
                                  check_note};
    struct error error;
    fuzz_succeeds(patch_measure(comparison, &error) && report_patch(&report, &error));
    report_summary(&report);
    report_notes(&report);
    fclose(report.stream);
    tools_require_harmless(text, size);
    json_auto_t *described = report_describe(comparison, true, &error);
    fuzz_succeeds(described);
}

static void check_applied(const struct destination *destination,
                          const struct comparison *comparison)
{
    scoped_text_list struct text_list created = {0};
    struct error error;
    for (size_t index = 0; index < comparison->count; index++) {
        const struct change *change = &comparison->changes[index];
        struct version now;
        bool equal;
        fuzz_succeeds(version_observe(&now, destination->root, change->path, &error));
        if (!change->selected) {
            fuzz_require(now.mode == change->before.mode && now.inode == change->before.inode);
            continue;
        }
        fuzz_succeeds(version_compare(&now, &change->after, &equal, &error) &&
                      baseline_record_again(BASELINE, destination->root, change->path, &error));
        fuzz_require(equal);
        if (!change->before.mode)
            text_list_add(&created, change->path);
    }
    fuzz_succeeds(destination_note_created(destination, &created, &error));
}

static bool apply(const struct destination *destination, const struct comparison *comparison,
                  struct error *error)
{
    scoped_writer struct wire_writer before = {0}, after = {0};
    scoped_fd int lock = transaction_lock(JOURNALS, false, error);
    tools_describe_tree(WORKSPACE, &before);
    bool applied = transaction_apply(JOURNALS, "owner", destination, comparison, error);
    fuzz_require(!applied || transaction_forget(JOURNALS, error));
    tools_describe_tree(WORKSPACE, &after);
    fuzz_require(lock >= 0 && rmdir(JOURNALS) == 0);
    fuzz_require(applied || tools_equal(&before, &after));
    if (applied)
        check_applied(destination, comparison);
    return applied;
}

static void selection_clear(struct selection *selection)
{
    text_list_clear(&selection->paths);
}

static bool review(const struct changeset *changeset, uint8_t options, const char *path,
                   struct error *error)
{
    scoped(destination_cleanup) struct destination *destination = open_destination(options);
    scoped(comparison_clear) struct comparison comparison = {0}, between = {0};
    scoped(selection_clear) struct selection selection = {
        .ignored = options & OPTION_IGNORED, .git_directory = options & OPTION_GIT_DIRECTORY};
    if ((*path && !selection_add_path(&selection, destination->path, path, error)) ||
        !comparison_make(&comparison, destination, changeset, error))
        return false;
    fuzz_require(comparison_between(&between, &comparison, &comparison, error) &&
                 between.count == 0);
    classes_assign(&comparison, destination);
    selection_mark(&selection, &comparison);
    references_find_head(destination, changeset, &(git_oid){0});
    references_are_ahead(destination, changeset);
    if (is_quick_to_show(&comparison))
        show(&comparison);
    return selection_check(&selection, &comparison, options & OPTION_FORCE, error) &&
           apply(destination, &comparison, error);
}

static bool review_rounds(struct wire_reader input)
{
    uint8_t options = wire_get_u8(&input);
    /* It is the user's own, so an error may quote it as it is. */
    const char *typed = wire_get_text(&input);
    scoped_free char *path = path_printable(typed);
    scoped_writer struct wire_writer before = {0}, after = {0};
    struct error error = {0};
    bool applied = true;
    for (int round = 0; applied && round < ROUND_LIMIT && (round == 0 || input.size > 0); round++) {
        scoped(changeset_clear) struct changeset changeset = {0};
        applied = receive(wire_get_bytes(&input), &changeset, &error);
        if (applied && round == 0) {
            make_workspace();
            describe_guarded(&before);
        }
        applied = applied && review(&changeset, options, path, &error);
    }
    if (!applied)
        check_note(error.message);
    if (before.size > 0)
        describe_guarded(&after);
    fuzz_require(tools_equal(&before, &after));
    tools_check_outside();
    return applied;
}

void fuzz_seed(struct fuzz_seeds *seeds)
{
    /* So that git's configuration on this machine plays no part. */
    setenv("HOME", "/nonexistent", true);
    unsetenv("XDG_CONFIG_HOME");
    umask(022);
    library_start();
    tools_make_outside();
    notation_add_seeds(seeds, "review/fuzz_changes", review_rounds);
}

void fuzz_one(const uint8_t *data, size_t size)
{
    notation_try(review_rounds, data, size);
}
