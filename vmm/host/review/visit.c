#include "vmm/host/review/visit.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "vmm/host/branch/pins.h"
#include "vmm/host/branch/read_through.h"
#include "vmm/host/grants/hidden_files.h"
#include "vmm/host/grants/shares.h"
#include "vmm/host/history/checkpoint_edits.h"
#include "vmm/host/review/files/classes.h"
#include "vmm/host/review/git/git_work.h"
#include "vmm/host/sandbox/share_rules.h"
#include "vmm/host/saves/branch_open.h"
#include "vmm/host/saves/saving.h"
#include "vmm/host/store/file_names.h"

enum {
    RECOVERED_SIZE_LIMIT = 1 << 30
};

void visit_release(struct visit *visit)
{
    struct base *base = visit->branch ? visit->branch->base : NULL;
    if (base && base->packer && visit->sandbox.entry.lock >= 0 && packer_has_written(base->packer))
        base_prune(base);
    struct error error;
    if (visit->pauses && !sandbox_pause(&visit->sandbox, &error))
        runtime_notify(visit->sandbox.runtime, "%s was resumed for this, and is still running: %s",
                       visit->sandbox.name, error.message);
    visit->pauses = false;
    sandbox_unlock(&visit->sandbox);
}

void visit_end(struct visit *visit)
{
    visit_release(visit);
    free_pointer(&visit->directory);
    text_list_clear(&visit->selection.paths);
    entry_release(&visit->edits);
    snapshot_close(&visit->checkpoint);
    sandbox_close(&visit->sandbox);
}

void review_branch_clear(struct review_branch *branch)
{
    destination_cleanup(&branch->destination);
    if (branch->base)
        base_close(branch->base);
    free(branch->base);
    *branch = (struct review_branch){0};
}

static bool relocate(struct sandbox *sandbox, const struct review_request *request,
                     struct error *error)
{
    const char *workspace = sandbox->specification.workspace;
    scoped_free char *named = realpath(request->workspace, NULL);
    if (request->is_resolved && !text_equal(named, request->workspace))
        return failure(error, "the workspace was moved meanwhile; try again");
    /* A command that only seems to look must not change where the next apply writes. */
    if (request->only_if_moved && workspace && !text_equal(named, workspace) &&
        files_exist(workspace)) {
        error_set(error,
                  "the project of %s is still at %s; name another directory only to sync or "
                  "apply, to use it from then on",
                  sandbox->name, workspace);
        error->code = EAGAIN;
        return false;
    }
    sandbox->specification.hides_host_path |= request->is_secret;
    return branch_relocate(sandbox, request->workspace, error);
}

bool visit_begin(struct visit *visit, struct runtime *runtime, const char *name,
                 const struct review_request *request, struct error *error)
{
    struct sandbox *sandbox = &visit->sandbox;
    if (!sandbox_open(sandbox, runtime, name, SANDBOX_CHANGE, error) ||
        !branch_check(sandbox, error) || (request->workspace && !relocate(sandbox, request, error)))
        return false;
    const char *workspace = sandbox->specification.workspace;
    if (!workspace)
        return failure(error, "%s has no directory on this host; name one with --workspace", name);

    visit->directory = entry_file(&sandbox->entry, FILE_REVIEW);
    visit->selection.ignored = request->ignored;
    visit->selection.doubtful = request->doubtful;
    visit->selection.git_directory = request->git_directory;
    for (size_t index = 0; index < request->paths.count; index++) {
        if (!selection_add_path(&visit->selection, workspace, request->paths.items[index], error))
            return false;
    }
    return files_make_directories(visit->directory, error);
}

bool visit_begin_looking(struct visit *visit, struct runtime *runtime, const char *reference,
                         const struct review_request *request, struct error *error)
{
    const char *checkpoint;
    scoped_free char *name = checkpoint_split(reference, &checkpoint);
    return visit_begin(visit, runtime, name, request, error) &&
           (!checkpoint ||
            (checkpoint_find(&visit->checkpoint, &visit->sandbox, checkpoint, error) &&
             checkpoint_edits_open(&visit->edits, &visit->checkpoint, &visit->sandbox, error)));
}

bool visit_wake(struct visit *visit, struct error *error)
{
    bool paused = sandbox_state(&visit->sandbox) == SANDBOX_PAUSED;
    bool running = sandbox_resume(&visit->sandbox, RESUMING_ONWARD, error);
    visit->pauses = paused && running;
    return running;
}

static void gather_private_paths(const struct locations *locations, struct text_list *paths)
{
    share_rules_list_configuration(paths);
    text_list_add(paths, locations->home);
    text_list_add(paths, locations->resources);
    const char *const programs[] = {"../../cordon", "../../bin/cordon"};
    for (size_t index = 0; index < ARRAY_LENGTH(programs); index++) {
        scoped_free char *path = path_join(locations->resources, programs[index]);
        struct stat status;
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
            text_list_add(paths, path);
    }
}

static struct destination *open_destination(const struct sandbox *sandbox,
                                            const struct entry *trees, struct error *error)
{
    const struct specification *specification = &sandbox->specification;
    const char *workspace = shares_has_workspace(specification) ? specification->workspace : NULL;
    scoped_repository_facts struct repository_facts facts = {0};
    scoped_path_rule_lists struct path_rule_lists rules = {0};
    if (workspace && !(repository_inspect(workspace, &facts, error) &&
                       share_rules_for_writing(specification, workspace, &facts, &rules, error)))
        return NULL;

    scoped_text_list struct text_list private_paths = {0};
    gather_private_paths(&sandbox->runtime->locations, &private_paths);
    scoped_free char *baseline = entry_file(trees, FILE_BASELINE);
    const struct destination_description description = {
        workspace, baseline, workspace ? &rules : &specification->rules, &private_paths};
    scoped(destination_cleanup) struct destination *destination =
        destination_open(&description, error);
    if (destination && workspace &&
        !(destination->tracking = hidden_files_open(sandbox, workspace, error)))
        return NULL;
    return take_pointer(&destination);
}

/* Whoever finished the apply could not wait for this sandbox's lock. */
static bool take_recovered(struct visit *visit, struct base *base, struct error *error)
{
    struct roots *roots = &base->roots;
    scoped_free char *path = path_join(visit->directory, FILE_RECOVERED);
    scoped_writer struct wire_writer bytes = {0};
    if (!files_read(path, RECOVERED_SIZE_LIMIT, &bytes, error))
        return error->code == ENOENT;

    struct wire_reader reader = wire_reader_of(bytes.data, bytes.size);
    scoped_text_list struct text_list kept = {0};
    scoped_text_list struct text_list applied = {0};
    scoped_edits struct edits edits = {0};
    wire_get_text_list(&reader, &kept);
    for (size_t index = 0; index < kept.count; index++) {
        struct item item;
        if (!packs_find(base->packs, &roots->base, kept.items[index], &item, error))
            return false;
        edits_add(&edits, kept.items[index], &item);
    }
    if (roots->applying.mode) {
        if (!edits_apply(&edits, base->packer, &roots->applying, error) ||
            !packs_list_differences(base->packs, &roots->base, &roots->applying, &applied, error) ||
            !read_through_accept(&visit->sandbox, base, &applied, error))
            return false;
        roots_conclude_apply(roots);
    }
    return base_write(base, DURABILITY_POWER, error) && files_remove_tree(path, error);
}

bool visit_open(struct visit *visit, struct review_branch *branch, struct error *error)
{
    visit->branch = branch;
    branch->base = allocate(1, sizeof *branch->base);
    *branch->base = BASE_CLOSED;
    struct sandbox *sandbox = &visit->sandbox;
    const struct entry *trees = visit->edits.path ? &visit->edits : &sandbox->entry;
    return (visit->edits.path ? base_open_in(branch->base, sandbox, trees, error)
                              : branch_open(sandbox, branch->base, error) &&
                                    take_recovered(visit, branch->base, error)) &&
           (branch->destination = open_destination(sandbox, trees, error));
}

bool visit_read(struct visit *visit, struct error *error)
{
    struct overlay_state state;
    return visit->edits.path ||
           branch_read(&visit->sandbox, visit->branch->base, NULL, &state, error);
}

struct tree visit_tree(const struct visit *visit, const struct item *root)
{
    return (struct tree){visit->branch->base->packs, *root};
}

bool visit_compare(struct visit *visit, const struct item *guest, struct comparison *comparison,
                   struct error *error)
{
    const struct tree base = visit_tree(visit, &visit->branch->base->roots.base);
    struct tree other = visit_tree(visit, guest);
    struct destination *destination = visit->branch->destination;
    struct base *trees = visit->branch->base;
    if (!doubts_accept(trees->packer, visit->selection.doubtful ? NULL : &base.root, &other.root,
                       error) ||
        !comparison_make(comparison, COMPARE_BASE_WITH_GUEST, destination, &base, &other, error))
        return false;
    comparison->crashed = trees->roots.flags & ROOTS_CRASHED;
    classes_assign(comparison, destination);
    selection_mark(&visit->selection, comparison);
    return true;
}

bool visit_finds_commits(const struct visit *visit)
{
    const struct base *base = visit->branch->base;
    return git_work_is_ahead(base->packs, &base->roots.base, &base->roots.guest,
                             visit->sandbox.specification.workspace);
}

static bool list_host_changes(void *context, struct comparison *changes, struct error *error)
{
    struct visit *visit = context;
    const struct tree base = visit_tree(visit, &visit->branch->base->roots.base);
    struct tree host = base;
    return pins_take(&visit->sandbox, host.packs, NULL, &host.root, error) &&
           comparison_make(changes, COMPARE_BASE_WITH_HOST, visit->branch->destination, &base,
                           &host, error);
}

struct merge visit_plan_merge(struct visit *visit, struct comparison *changes)
{
    return (struct merge){.changes = changes,
                          .destination = visit->branch->destination,
                          .list_own_changes = list_host_changes,
                          .context = visit};
}
