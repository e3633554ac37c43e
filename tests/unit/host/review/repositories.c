#include "tests/unit/host/review/repositories.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/unit/host/review/local_programs.h"
#include "vmm/base/files.h"
#include "vmm/base/path.h"
#include "vmm/base/process.h"
#include "vmm/host/project/pin.h"
#include "vmm/host/review/git/git_command.h"
#include "vmm/shared/review/git_names.h"

int repositories_prepare_process(unused_state)
{
    static const char *const settings[][2] = {
        {"HOME", "/nonexistent"},    {"GIT_CONFIG_NOSYSTEM", "1"}, {"GIT_AUTHOR_NAME", "A"},
        {"GIT_COMMITTER_NAME", "A"}, {"EMAIL", "a@example.com"},   {"GIT_ALLOW_PROTOCOL", "file"},
        {"GIT_EDITOR", "true"},
    };
    umask(022);
    local_programs_prepare();
    unsetenv("XDG_CONFIG_HOME");
    for (size_t index = 0; index < ARRAY_LENGTH(settings); index++)
        setenv(settings[index][0], settings[index][1], true);
    return 0;
}

void run_in(const char *directory, const char *format, ...)
{
    va_list arguments;
    scoped_free char *script = NULL;
    va_start(arguments, format);
    assert_true(vasprintf(&script, format, arguments) >= 0);
    va_end(arguments);
    scoped_free char *whole = text_format(
        "save() { mkdir -p \"$(dirname $1)\"; echo $$ $PWD >>$1; git add $1; git commit -qm $1; }\n"
        "same() { test \"$(git rev-parse $1)\" = \"$(git -C ../host rev-parse $2)\"; }\n"
        "lacks() { ! git rev-parse -q --verify $1 >/dev/null; }\n"
        "sound() { git fsck --strict --no-dangling --no-progress; }\n"
        "loose() { echo .git/objects/$(git rev-parse $1 | sed 's|..|&/|'); }\n%s",
        script);
    struct process_options options = {.arguments = (const char *[]){"sh", "-ec", whole, NULL},
                                      .directory = directory,
                                      .streams = {-1, STDERR_FILENO, STDERR_FILENO}};
    struct error error;
    pid_t child = process_spawn(&options, &error);
    assert_succeeds(child > 0);
    if (process_wait(child) != 0)
        fail_msg("failed in %s: %s", directory, script);
}

static struct item pin(const struct repositories *repositories, const char *name, bool verbatim)
{
    struct error error;
    scoped_free char *directory = realpath(name, NULL);
    scoped(path_rules_cleanup) struct path_rules *none =
        path_rules_create(&(struct path_rule_lists){0}, &error);
    const struct pin_request request = {
        .directory = directory, .rules = none, .whole = true, .verbatim = verbatim};
    struct item root = {0};
    assert_succeeds(pin_project(repositories->packer, &request, &root, &error));
    return root;
}

static bool write_to_guest(void *packs, const char *path, const struct item *item,
                           struct error *error)
{
    scoped_free char *target = path_join("guest", path);
    scoped_free char *parent = path_parent(target);
    if (!item->mode)
        return remove(target) == 0 || path_failure("remove", target, error);
    if (S_ISDIR(item->mode))
        return files_make_directories(target, error);
    unlink(target);
    return files_make_directories(parent, error) && git_lay_file(packs, item, target, error) &&
           chmod(target, item->mode & ACCESSPERMS) == 0;
}

void repositories_start(struct repositories *repositories, const char *script)
{
    struct error error;
    scoped_path_rule_lists struct path_rule_lists lists = {0};
    text_list_add(&lists.deny, "secret");
    text_list_add(&lists.protect, "cordon.yaml");
    text_list_add(&lists.protect, "tools/hook");
    run_in(".", "rm -rf ./*; mkdir packs host; cd host; %s", script);
    assert_succeeds(repositories->rules = path_rules_create(&lists, &error));
    assert_succeeds(repositories->packs = packs_open("packs", &error));
    repositories->packer = packer_create(repositories->packs);
    repositories->workspace = realpath("host", NULL);
    repositories->scratch = text_format("%s-scratch", repositories->workspace);
    repositories->base = pin(repositories, "host", false);
    assert_succeeds(packs_walk(repositories->packs, &repositories->base, write_to_guest,
                               repositories->packs, &error));
}

void repositories_clear(struct repositories *repositories)
{
    packer_cleanup(&repositories->packer);
    packs_cleanup(&repositories->packs);
    path_rules_cleanup(&repositories->rules);
    free(repositories->workspace);
    free(repositories->scratch);
}

void repositories_export(struct repositories *repositories)
{
    repositories->guest = pin(repositories, "guest", true);
}

struct sync_outcome repositories_sync(struct repositories *repositories, bool is_explicit)
{
    struct error error;
    repositories_export(repositories);
    scoped(git_sync_clear) struct git_sync sync = {
        .packer = repositories->packer,
        .workspace = repositories->workspace,
        .scratch = repositories->scratch,
        .base = repositories->base,
        .guest = repositories->guest,
        .host = pin(repositories, "host", false),
        .is_explicit = is_explicit,
    };
    assert_succeeds(git_sync_plan(&sync, &error));
    struct sync_outcome outcome = {sync.has_own_work, sync.for_guest.count, 0};
    bool past_objects = false;
    for (size_t index = 0; index < sync.for_guest.count; index++) {
        const struct edit *edit = &sync.for_guest.items[index];
        if (edit->item.mode && text_starts_with(edit->path, ".git/objects/")) {
            scoped_free char *pack =
                text_format("guest/%.*spack", (int)strlen(edit->path) - 3, edit->path);
            assert_true(!strstr(edit->path, ".idx") || files_exist(pack));
            assert_false(past_objects);
            outcome.object_bytes += edit->item.size;
        }
        past_objects |= edit->item.mode && text_starts_with(edit->path, ".git/refs/");
        assert_succeeds(write_to_guest(repositories->packs, edit->path, &edit->item, &error));
    }
    repositories->base = sync.host;
    assert_succeeds(edits_apply(&sync.for_base, repositories->packer, &repositories->base, &error));
    assert_false(files_exist(repositories->scratch));
    return outcome;
}

bool repositories_import(struct repositories *repositories, struct git_import *import,
                         struct error *error)
{
    repositories_export(repositories);
    git_import_clear(import);
    *import = (struct git_import){
        .packs = repositories->packs,
        .base = repositories->base,
        .guest = repositories->guest,
        .workspace = repositories->workspace,
        .rules = repositories->rules,
        .scratch = repositories->scratch,
        .branch = import->branch,
        .force = import->force,
        .is_base_imported = import->is_base_imported,
    };
    bool imported = git_import_run(import, error);
    assert_false(files_exist(repositories->scratch));
    return imported;
}

char *read_in_tree(struct packs *packs, const struct item *tree, const char *path)
{
    const struct item file = git_file_find(packs, tree, path);
    struct wire_writer text = {0};
    struct error error;
    bool loaded = S_ISREG(file.mode) && packs_load(packs, &file, &text, &error);
    return loaded ? (char *)text.data : NULL;
}
