#include "vmm/host/grants/hidden_files.h"

#include <stdlib.h>

#include "vmm/base/path.h"
#include "vmm/base/threads.h"
#include "vmm/host/grants/shares.h"
#include "vmm/host/project/git_place.h"
#include "vmm/host/project/paths.h"
#include "vmm/host/project/pin.h"
#include "vmm/host/sandbox/base.h"
#include "vmm/shared/packs/edits.h"
#include "vmm/shared/paths/git_tokens.h"

#define SHELF_LEDGERS "ledgers"
#define FILE_NAMED "hidden"

enum {
    HURRIED_ENTRY_LIMIT = 2000, /* of each share; a few milliseconds' worth */
    ENTRY_LIMIT = 500000,
    FOUND_LIMIT = 4096,
    NAMED_LIMIT = 100, /* in one line */
    NAMED_SIZE_LIMIT = 64 << 20,
};

struct tracking *hidden_files_open(const struct sandbox *sandbox, const char *directory,
                                   struct error *error)
{
    scoped_free char *ledgers = store_path(sandbox->runtime, SHELF_LEDGERS, NULL);
    return tracking_open(directory, &sandbox->specification.reveal, ledgers, error);
}

static bool distrust(const struct sandbox *sandbox, const char *directory, struct error *error)
{
    scoped(tracking_cleanup) struct tracking *tracking =
        hidden_files_open(sandbox, directory, error);
    return tracking && tracking_distrust(tracking, error);
}

/* Commits that come to a linked worktree can be merged in the main one. */
bool hidden_files_distrust(const struct sandbox *sandbox, struct error *error)
{
    const char *workspace = sandbox->specification.workspace;
    scoped_git_place struct git_place place = {0};
    bool is_proven =
        git_place_find(workspace, &place) && git_place_is_proven(&place, workspace, workspace);
    scoped_free char *main_tree = is_proven ? git_place_main_work_tree(&place) : NULL;
    return distrust(sandbox, workspace, error) &&
           (!main_tree || distrust(sandbox, main_tree, error));
}

struct hidden_search {
    const struct sandbox *model;
    struct hidden_files files;
    const char *place; /* of the share in hand */
    size_t limit;      /* which another thread may lower */
    pthread_t thread;
    bool runs, reported;
};

static void take_found(void *context, const char *path, enum credential_verdict verdict)
{
    struct hidden_search *search = context;
    struct hidden_files *files = &search->files;
    struct text_list *list = credential_is_hidden(verdict)  ? &files->hidden
                             : verdict == CREDENTIAL_MASKED ? &files->masked
                                                            : &files->exposed;
    scoped_free char *shown = path_join(search->place, path);
    if (list->count < FOUND_LIMIT)
        text_list_add(list, shown);
    else
        files->is_partial = true;
}

static bool is_within_limit(void *context, size_t entries)
{
    return entries < __atomic_load_n(&((struct hidden_search *)context)->limit, __ATOMIC_RELAXED);
}

static void search_share(struct hidden_search *search, const char *directory, const char *place)
{
    struct error error; /* starting the sandbox reports it */
    scoped_path_rule_lists struct path_rule_lists lists = {0};
    scoped_text_list struct text_list own = {0};
    text_list_extend(&lists.deny, &search->model->specification.rules.deny);
    shares_list_hidden(search->model->runtime, &own);
    for (size_t index = 0; index < own.count; index++)
        paths_cover(directory, own.items[index], NULL, &lists.deny);
    scoped(path_rules_cleanup) struct path_rules *rules = path_rules_create(&lists, &error);
    scoped(tracking_cleanup) struct tracking *tracking =
        hidden_files_open(search->model, directory, &error);
    const struct credential_search request = {take_found, is_within_limit, search, rules};
    search->place = place;
    if (tracking && !classifier_search(tracking_classifier(tracking), &request))
        search->files.is_partial = true;
}

static void *search_shares(void *context)
{
    struct hidden_search *search = context;
    const struct specification *specification = &search->model->specification;
    if (specification->workspace)
        search_share(search, specification->workspace, "");
    for (size_t index = 0; index < specification->mount_count; index++)
        search_share(search, specification->mounts[index].host_path,
                     specification->mounts[index].guest_path);
    text_list_sort(&search->files.hidden);
    text_list_sort(&search->files.masked);
    text_list_sort(&search->files.exposed);
    return NULL;
}

void hidden_files_find(const struct sandbox *sandbox, struct hidden_files *files)
{
    struct hidden_search search = {.model = sandbox, .limit = ENTRY_LIMIT};
    search_shares(&search);
    *files = search.files;
}

void hidden_files_clear(struct hidden_files *files)
{
    text_list_clear(&files->hidden);
    text_list_clear(&files->masked);
    text_list_clear(&files->exposed);
}

struct hidden_search *hidden_search_start(const struct sandbox *model)
{
    struct hidden_search *search = allocate(1, sizeof *search);
    *search = (struct hidden_search){.model = model, .limit = ENTRY_LIMIT};
    search->runs = threads_start(&search->thread, 0, search_shares, search);
    if (!search->runs)
        search_shares(search);
    return search;
}

static void finish(struct hidden_search *search, size_t limit)
{
    __atomic_store_n(&search->limit, limit, __ATOMIC_RELAXED);
    if (search->runs)
        pthread_join(search->thread, NULL);
    search->runs = false;
}

void hidden_search_destroy(struct hidden_search *search)
{
    finish(search, 0);
    hidden_files_clear(&search->files);
    free(search);
}

static void put_names(char **line, const char *introduction, const struct text_list *paths)
{
    for (size_t index = 0; index < paths->count && index < NAMED_LIMIT; index++) {
        scoped_free char *printable = path_printable(paths->items[index]);
        text_append(line, "%s%s", index == 0 ? introduction : ", ", printable);
    }
}

static void say_hidden(const struct runtime *runtime, const struct hidden_files *files)
{
    if (files->hidden.count + files->masked.count == 0)
        return;
    char *line = text_copy("credentials hidden from the sandbox: ");
    put_names(&line, "", &files->hidden);
    put_names(&line, files->hidden.count ? ", the tokens in " : "the tokens in ", &files->masked);
    if (files->is_partial || files->hidden.count > NAMED_LIMIT || files->masked.count > NAMED_LIMIT)
        text_append(&line, ", and any others that `cordon policy` lists");
    text_append(&line, "; to grant one, start it with --reveal GLOB");
    runtime_tell(runtime, line);
}

static void warn_of_exposed(const struct sandbox *model, const struct text_list *paths)
{
    /* Whoever reveals some has thought about the matter. A rule cannot name a mount. */
    size_t first = 0;
    while (first < paths->count && paths->items[first][0] == '/')
        first++;
    if (first == paths->count || model->specification.reveal.count > 0)
        return;
    scoped_free char *printable = path_printable(paths->items[first]);
    scoped_free char *quoted = text_shell_quote(printable);
    runtime_notify(model->runtime,
                   "warning: the sandbox can read %s%s; hide it with --deny-path %s, or see "
                   "`cordon policy`",
                   printable,
                   paths->count > 1 ? " and other files that look like secrets"
                                    : ", which looks like a secret",
                   quoted);
}

/* If this fails, the user hears of them once more. */
static void write_named(const struct sandbox *sandbox, const struct text_list *paths)
{
    scoped_free char *file = entry_file(&sandbox->entry, FILE_NAMED);
    scoped_writer struct wire_writer bytes = {0};
    struct error ignored;
    wire_put_text_list(&bytes, paths);
    files_replace(file, bytes.data, bytes.size, DURABILITY_PROCESS, &ignored);
}

void hidden_search_report(struct hidden_search *search, const struct sandbox *sandbox)
{
    finish(search, search->model->transient ? HURRIED_ENTRY_LIMIT : ENTRY_LIMIT);
    if (sandbox && search->files.hidden.count > 0 &&
        specification_has_branch(&sandbox->specification))
        write_named(sandbox, &search->files.hidden);
    if (search->reported)
        return;
    search->reported = true;
    say_hidden(search->model->runtime, &search->files);
    warn_of_exposed(search->model, &search->files.exposed);
}

void hidden_files_report_new(const struct sandbox *sandbox, const struct text_list *paths)
{
    scoped_free char *file = entry_file(&sandbox->entry, FILE_NAMED);
    scoped_writer struct wire_writer bytes = {0};
    scoped_text_list struct text_list named = {0};
    scoped_hidden_files struct hidden_files news = {0};
    struct error absent;
    if (paths->count > 0 && files_read(file, NAMED_SIZE_LIMIT, &bytes, &absent)) {
        struct wire_reader reader = wire_reader_of(bytes.data, bytes.size);
        wire_get_text_list(&reader, &named);
        text_list_sort(&named);
    }
    for (size_t index = 0; index < paths->count && news.hidden.count < FOUND_LIMIT; index++) {
        if (!text_list_holds_sorted(&named, paths->items[index]))
            text_list_add_once(&news.hidden, paths->items[index]);
    }
    if (news.hidden.count == 0)
        return;
    say_hidden(sandbox->runtime, &news);
    text_list_extend(&named, &news.hidden);
    write_named(sandbox, &named);
}

struct screening {
    struct base *base;
    struct classifier *classifier;
    struct edits edits;
    bool found;
};

/* What a sync brought is in the guest's own layer, and stays for branch_denials_withdraw. */
static bool remove_item(struct screening *screening, const char *path, const struct item *item,
                        struct error *error)
{
    struct item lower;
    if (!packs_find(screening->base->packs, &screening->base->roots.lower, path, &lower, error))
        return false;
    if (item_same(&lower, item))
        edits_add(&screening->edits, path, &(struct item){0});
    screening->found = true;
    return true;
}

static bool screen_item(void *context, const char *path, const struct item *item,
                        struct error *error)
{
    struct screening *screening = context;
    struct classifier *classifier = screening->classifier;
    enum credential_kind kind = S_ISREG(item->mode) && !item_is_through(item)
                                    ? classifier_kind(classifier, path)
                                    : CREDENTIAL_NONE;
    if (!kind || classifier_reveal(classifier, path))
        return true;
    /* What the host lacks, or tracks, may be a guest's work or part of the project. */
    if (!credential_kind_is_gits(kind) || !path_is_in_git(path)) {
        return classifier_judge_path(classifier, path) < CREDENTIAL_MASKED ||
               remove_item(screening, path, item, error);
    }
    scoped_writer struct wire_writer bytes = {0};
    struct item masked = *item;
    if (item->size > PIN_FILE_LIMIT)
        return true;
    if (!packs_load(screening->base->packs, item, &bytes, error))
        return false;
    if (!git_tokens_mask((char *)bytes.data, bytes.size, kind == CREDENTIAL_GIT_SETTINGS))
        return true;
    if (!packer_put_bytes(screening->base->packer, bytes.data, bytes.size, &masked, error))
        return false;
    edits_add(&screening->edits, path, &masked);
    screening->found = true;
    return true;
}

static bool screen_tree(struct base *base, struct tracking *tracking, struct item *root,
                        bool *changed, struct error *error)
{
    struct screening screening = {base, tracking_classifier(tracking), {0}, false};
    bool screened =
        packs_walk(base->packs, root, screen_item, &screening, error) &&
        (screening.edits.count == 0 || edits_apply(&screening.edits, base->packer, root, error));
    *changed |= screening.found;
    edits_clear(&screening.edits);
    return screened;
}

bool hidden_files_screen_base(struct sandbox *sandbox, struct error *error)
{
    const struct specification *specification = &sandbox->specification;
    scoped_base struct base base = BASE_CLOSED;
    if (!specification_has_branch(specification) || !shares_has_workspace(specification))
        return true;
    if (!base_open(&base, sandbox, error))
        return false;
    if ((base.roots.flags & ROOTS_SCREENED) && !sandbox->denies_more)
        return true;
    scoped(tracking_cleanup) struct tracking *tracking =
        hidden_files_open(sandbox, specification->workspace, error);
    bool found = false;
    if (!tracking || !screen_tree(&base, tracking, &base.roots.base, &found, error) ||
        !screen_tree(&base, tracking, &base.roots.lower, &found, error))
        return false;
    sandbox->denies_more |= found;
    base.roots.flags |= ROOTS_STALE;
    return !found || base_write(&base, DURABILITY_POWER, error);
}
