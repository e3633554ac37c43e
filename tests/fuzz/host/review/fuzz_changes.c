/*
 * A guest's changes, from the socket to the workspace: received, checked, shown, merged and
 * applied, and then the next on top of them. An apply must write what was shown or nothing, and
 * must leave alone what is outside the workspace, denied, protected or Cordon's own.
 *
 * Covers: vmm/confined/review/changes.c vmm/confined/review/texts.c vmm/host/branch/overlay.c
 * vmm/host/review/files/classes.c vmm/host/review/files/comparison.c
 * vmm/host/review/files/destination.c vmm/host/review/files/hazard.c vmm/host/review/files/patch.c
 * vmm/host/review/files/merge.c vmm/host/review/files/text_merge.c vmm/host/review/files/report.c
 * vmm/host/review/files/selection.c vmm/host/review/files/staging.c vmm/host/review/files/version.c
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/fuzz/tools.h"
#include "tests/unit/host/review/local_programs.h"
#include "vmm/base/files.h"
#include "vmm/host/branch/overlay.h"
#include "vmm/host/project/pin.h"
#include "vmm/host/review/files/classes.h"
#include "vmm/host/review/files/merge.h"
#include "vmm/host/review/files/patch.h"
#include "vmm/host/review/files/report.h"
#include "vmm/host/review/files/selection.h"
#include "vmm/host/review/files/transaction.h"
#include "vmm/host/review/git/git_work.h"
#include "vmm/shared/protocol/changes.h"

#define WORKSPACE "inside/work"
#define BASELINE "inside/baseline"
#define PACKS "inside/packs"
#define JOURNALS "inside/applying"

enum {
    OPTION_FORCE = 1,
    OPTION_IGNORED = 2,
    OPTION_GIT_DIRECTORY = 4,
    OPTION_READ_THROUGH = 8, /* the directory `d` */
    OPTION_MARKERS = 16,
    ACCOUNT_LIMIT = 150 << 10,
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
    {"m", S_IFREG, "1\n2\n3\n4\n5\n", false},
    {"r", S_IFREG, "a\nb\nc\nd\ne\n", false},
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
    /* The guest has seen these, where it reads them through. */
    static const char *const seen[] = {"d", "d/a", "d/a.o"};
    scoped_fd int root = open(WORKSPACE, O_RDONLY | O_CLOEXEC);
    struct error error;
    for (size_t index = 0; index < ARRAY_LENGTH(seen); index++)
        fuzz_succeeds(baseline_record_again(BASELINE, root, seen[index], &error));
}

struct rig {
    uint8_t options;
    struct packs *packs;
    struct packer *packer;
    struct item lower;
    struct tree base, guest, host;
    struct destination *destination;
};

static void rig_clear(struct rig *rig)
{
    destination_cleanup(&rig->destination);
    packer_cleanup(&rig->packer);
    packs_cleanup(&rig->packs);
}

/* With no rules, so that the review has to keep them by itself. */
static struct tree pin(const struct rig *rig)
{
    struct error error;
    scoped(path_rules_cleanup) struct path_rules *none =
        path_rules_create(&(struct path_rule_lists){0}, &error);
    scoped_free char *directory = realpath(WORKSPACE, NULL);
    const struct pin_request request = {
        .directory = directory, .rules = none, .whole = true, .verbatim = true};
    scoped_edits struct edits edits = {0};
    struct tree tree = {.packs = rig->packs};
    if (rig->options & OPTION_READ_THROUGH)
        edits_add(&edits, "d", &(struct item){.mode = S_IFDIR | 0755, .flags = ITEM_THROUGH});
    fuzz_succeeds(pin_project(rig->packer, &request, &tree.root, &error) &&
                  edits_apply(&edits, rig->packer, &tree.root, &error));
    return tree;
}

/* After the base is pinned the user adds a link, edits one file and renames another. */
static void set_up(struct rig *rig)
{
    struct error error;
    make_workspace();
    fuzz_succeeds(files_make_directories(PACKS, &error) &&
                  (rig->packs = packs_open(PACKS, &error)));
    rig->packer = packer_create(rig->packs);
    rig->base = pin(rig);
    rig->lower = rig->base.root;
    rig->guest.packs = rig->packs;
    fuzz_require(symlink("../../outside/file", WORKSPACE "/link") == 0 &&
                 unlink(WORKSPACE "/m") == 0 && rename(WORKSPACE "/r", WORKSPACE "/s") == 0);
    tools_write_file(WORKSPACE "/m", "user\n2\n3\n4\n5\n");
    rig->host = pin(rig);
}

static void describe_guarded(struct wire_writer *description)
{
    for (size_t index = 0; index < ARRAY_LENGTH(host_files); index++) {
        scoped_free char *path = path_join(WORKSPACE, host_files[index].path);
        if (host_files[index].guarded)
            tools_describe_tree(path, description);
    }
}

static struct destination *open_destination(void)
{
    const struct path_rule_lists rules = {
        .deny = {(char *[]){(char[]){".env"}, NULL}, 1},
        .protect = {(char *[]){(char[]){".git/config"}, (char[]){".git/hooks"}, NULL}, 2},
    };
    const struct text_list private_paths = {(char *[]){(char[]){WORKSPACE "/state"}, NULL}, 1};
    scoped_free char *path = realpath(WORKSPACE, NULL);
    const struct destination_description description = {path, BASELINE, &rules, &private_paths};
    struct error error;
    struct destination *destination = destination_open(&description, &error);
    fuzz_succeeds(destination);
    return destination;
}

/* Sets `*context` if the host lacks a file's bytes. */
static bool check_item(void *context, const char *path, const struct item *item,
                       struct error *error)
{
    (void)error;
    scoped_free char *enclosed = text_format("/%s/", path);
    fuzz_require(!*path || (!strstr(enclosed, "//") && !strstr(enclosed, "/./") &&
                            !strstr(enclosed, "/../")));
    fuzz_require(!item->mode || S_ISREG(item->mode) || S_ISDIR(item->mode) || S_ISLNK(item->mode));
    *(bool *)context |= item->flags & ITEM_UNFETCHED;
    return true;
}

static bool receive(struct rig *rig, struct wire_reader stream, bool *unfetched,
                    struct error *error)
{
    scoped_fd int peer = -1;
    scoped_fd int socket = tools_stream_of(stream, &peer);
    scoped_overlay_stock struct overlay_stock stock = {0};
    struct overlay_state state;
    struct item *guest = &rig->guest.root;
    scoped_doubts struct doubts doubts = {0};
    const struct doubts_trees trees = {rig->lower, rig->lower, *guest};
    fuzz_require(overlay_take_stock(&stock, rig->packs, &rig->lower, guest, error));
    if (!overlay_read(rig->packer, &(struct overlay_source){socket, ACCOUNT_LIMIT, 0}, &rig->lower,
                      &stock, guest, &state, &doubts, error) ||
        !doubts_set_aside(&doubts, rig->packer, &trees, guest, error))
        return false;
    fuzz_require(packs_walk(rig->packs, guest, check_item, unfetched, error));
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
    const struct report report = {comparison, open_memstream(&text, &size), true, false, check_note,
                                  "settled"};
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
    }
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

static bool list_host_changes(void *context, struct comparison *changes, struct error *error)
{
    struct rig *rig = context;
    return comparison_make(changes, COMPARE_BASE_WITH_HOST, rig->destination, &rig->base,
                           &rig->host, error);
}

static bool list_guest_changes(void *context, struct comparison *changes, struct error *error)
{
    struct rig *rig = context;
    return comparison_make(changes, COMPARE_BASE_WITH_GUEST, rig->destination, &rig->base,
                           &rig->guest, error);
}

/* As a sync would. It may need bytes that the guest has withheld, and then it fails. */
static void merge_into_guest(struct rig *rig, bool unfetched)
{
    struct error error;
    scoped_comparison struct comparison changes = {0};
    scoped_merge struct merge merge = {&changes,           rig->destination, &rig->guest,
                                       MERGE_WITH_MARKERS, rig->packer,      list_guest_changes,
                                       .context = rig};
    fuzz_succeeds(list_host_changes(rig, &changes, &error));
    selection_mark(&(struct selection){0}, &changes);
    fuzz_succeeds(merge_run(&merge, &error) || unfetched);
}

static bool review(struct rig *rig, const char *path, bool unfetched, struct error *error)
{
    destination_cleanup(&rig->destination);
    struct destination *destination = rig->destination = open_destination();
    scoped_comparison struct comparison comparison = {0}, between = {0};
    scoped(selection_clear) struct selection selection = {.ignored = rig->options & OPTION_IGNORED,
                                                          .git_directory =
                                                              rig->options & OPTION_GIT_DIRECTORY};
    if ((*path && !selection_add_path(&selection, destination->path, path, error)) ||
        !list_guest_changes(rig, &comparison, error))
        return false;
    fuzz_require(
        comparison_make(&between, COMPARE_GUESTS, destination, &rig->guest, &rig->guest, error) &&
        between.count == 0);
    classes_assign(&comparison, destination);
    selection_mark(&selection, &comparison);
    git_work_is_ahead(rig->packs, &rig->base.root, &rig->guest.root, destination->path);
    merge_into_guest(rig, unfetched);

    enum merge_manner manner = rig->options & OPTION_FORCE     ? MERGE_BY_FORCE
                               : rig->options & OPTION_MARKERS ? MERGE_WITH_MARKERS
                                                               : MERGE_CAREFULLY;
    scoped_merge struct merge merge = {&comparison, destination,       NULL,          manner,
                                       rig->packer, list_host_changes, .context = rig};
    if (!merge_run(&merge, error))
        return false;
    if (!unfetched && is_quick_to_show(&comparison))
        show(&comparison);
    scoped_edits struct edits edits = {0};
    comparison_list_edits(&comparison, &edits);
    return selection_check_paths(&selection, &comparison, error) &&
           selection_check(&comparison, "box", manner == MERGE_WITH_MARKERS, error) &&
           apply(destination, &merge.outcome, error) &&
           edits_apply(&edits, rig->packer, &rig->base.root, error);
}

static bool review_rounds(struct wire_reader input)
{
    scoped(rig_clear) struct rig rig = {.options = wire_get_u8(&input)};
    /* It is the user's own, so an error may quote it as it is. */
    const char *typed = wire_get_text(&input);
    scoped_free char *path = path_printable(typed);
    scoped_writer struct wire_writer before = {0}, after = {0};
    struct error error = {0};
    bool applied = true;
    set_up(&rig);
    describe_guarded(&before);
    for (int round = 0; applied && round < ROUND_LIMIT && (round == 0 || input.size > 0); round++) {
        bool unfetched = false;
        applied = receive(&rig, wire_get_bytes(&input), &unfetched, &error) &&
                  review(&rig, path, unfetched, &error);
    }
    if (!applied)
        check_note(error.message);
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
    local_programs_prepare();
    tools_make_outside();
    notation_add_seeds(seeds, "host/review/fuzz_changes", review_rounds);
}

void fuzz_one(const uint8_t *data, size_t size)
{
    notation_try(review_rounds, data, size);
}
