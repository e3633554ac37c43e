#include "vmm/host/project/tracking.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "vmm/base/checksum.h"
#include "vmm/base/files.h"
#include "vmm/base/hex.h"
#include "vmm/base/path.h"
#include "vmm/host/project/git_place.h"
#include "vmm/host/project/git_query.h"
#include "vmm/host/project/paths.h"
#include "vmm/shared/packs/git_config.h"
#include "vmm/shared/packs/git_entries.h"

enum {
    LEDGER_FORMAT = 1,
    LEDGER_SIZE_LIMIT = 64 << 20,
    LEDGER_NAMES = 2,
    FILE_SIZE_LIMIT = 1 << 20,
    LISTED_SIZE_LIMIT = 128 << 10, /* those of all shares go to the monitor in one message */
    REPOSITORY_LIMIT = 1024,
    SUBMODULE_MODE = 0160000,
};

struct repository {
    char *work_tree;
    struct git_place place; /* empty if a guest may have chosen where `.git` leads */
    struct git_entries entries;
    bool is_distrusted;
    struct text_list vouched; /* then these, which are absolute and sorted */
};

struct tracking {
    char *directory, *ledgers;
    int root;
    struct classifier *classifier;
    struct repository *repositories[REPOSITORY_LIMIT];
    size_t count;
    bool is_listed;
    size_t listed_size;
    struct text_list vouched, unedited; /* relative */
};

/* One name outlives a move of the directory, and the other a change of its inode number. */
static void name_ledgers(const struct tracking *tracking, const char *directory,
                         struct text_list *names)
{
    struct statx status = {0};
    statx(AT_FDCWD, directory, 0, STATX_INO | STATX_BTIME, &status);
    const uint64_t identity[] = {status.stx_ino, status.stx_btime.tv_sec, status.stx_btime.tv_nsec};
    const uint64_t keys[LEDGER_NAMES] = {checksum_bytes(directory, strlen(directory), 0),
                                         checksum_bytes(identity, sizeof identity, 0)};
    /* Without a time of birth, roots of different filesystems would pass for one another. */
    for (size_t index = 0; index < (status.stx_btime.tv_sec ? LEDGER_NAMES : 1); index++) {
        text_list_take(names, text_format("%s/%016" PRIx64, tracking->ledgers, keys[index]));
    }
}

/* False if there is none. A damaged one vouches for nothing. */
static bool read_ledger(const char *name, const char *directory, struct text_list *paths)
{
    scoped_writer struct wire_writer bytes = {0};
    struct error error;
    if (!files_read(name, LEDGER_SIZE_LIMIT, &bytes, &error))
        return error.code != ENOENT;
    struct wire_reader reader = wire_reader_of(bytes.data, bytes.size);
    scoped_text_list struct text_list listed = {0};
    reader.failed |= wire_get_u32(&reader) != LEDGER_FORMAT;
    wire_get_text_list(&reader, &listed);
    for (size_t index = 0; wire_finished(&reader) && index < listed.count; index++) {
        text_list_take(paths, paths_join(directory, listed.items[index]));
    }
    return true;
}

static void heed_ledger(struct repository *repository, const char *name, const char *directory)
{
    scoped_text_list struct text_list listed = {0}, before = {0};
    if (!read_ledger(name, directory, &listed))
        return;
    before = repository->vouched;
    repository->vouched = (struct text_list){0};
    for (size_t index = 0; index < listed.count; index++) {
        if (!repository->is_distrusted || text_list_holds_sorted(&before, listed.items[index]))
            text_list_add(&repository->vouched, listed.items[index]);
    }
    text_list_sort(&repository->vouched);
    repository->is_distrusted = true;
}

/* The ledger of `directory` names files below `top`. */
static void heed_ledgers_of(const struct tracking *tracking, struct repository *repository,
                            const char *directory, const char *top)
{
    scoped_text_list struct text_list names = {0};
    name_ledgers(tracking, directory, &names);
    for (size_t index = 0; index < names.count; index++)
        heed_ledger(repository, names.items[index], top);
}

/* What is tracked in the main work tree is in a linked one too. */
static void heed_ledgers(const struct tracking *tracking, struct repository *repository)
{
    const struct git_place *place = &repository->place;
    scoped_free char *directory = text_copy(place->own);
    scoped_free char *main_tree = git_place_main_work_tree(place);
    if (!tracking->ledgers)
        return;
    for (char *slash; (slash = strrchr(directory, '/')); *slash = '\0')
        heed_ledgers_of(tracking, repository, directory,
                        text_equal(directory, main_tree) ? repository->work_tree : directory);
    if (!paths_below(place->own, repository->work_tree))
        heed_ledgers_of(tracking, repository, repository->work_tree, repository->work_tree);
}

static void repository_destroy(struct repository *repository)
{
    free(repository->work_tree);
    git_place_clear(&repository->place);
    git_entries_clear(&repository->entries);
    text_list_clear(&repository->vouched);
    free(repository);
}

/* The repository at or above `directory`, or NULL. It lasts until the next call. */
static const struct repository *find_repository(struct tracking *tracking, const char *directory)
{
    scoped_free char *work_tree = git_place_enclosing(directory);
    if (!work_tree)
        return NULL;
    for (size_t index = 0; index < tracking->count; index++) {
        if (text_equal(tracking->repositories[index]->work_tree, work_tree))
            return tracking->repositories[index];
    }
    if (tracking->count == REPOSITORY_LIMIT)
        repository_destroy(tracking->repositories[--tracking->count]);
    struct repository *repository = allocate(1, sizeof *repository);
    tracking->repositories[tracking->count++] = repository;
    repository->work_tree = text_copy(work_tree);

    scoped_writer struct wire_writer index = {0};
    if (git_place_find(work_tree, &repository->place) &&
        git_place_is_proven(&repository->place, work_tree, work_tree) &&
        git_place_load_index(repository->place.own, &index)) {
        git_entries_read(&repository->entries, index.data, index.size);
        /* Afterwards, since a ledger is there before any guest can write. */
        heed_ledgers(tracking, repository);
    }
    return repository;
}

static const struct git_entry *find_entry(struct tracking *tracking, const char *absolute,
                                          const struct repository **repository)
{
    scoped_free char *above = path_parent(absolute);
    *repository = find_repository(tracking, above);
    return *repository ? git_entries_find(&(*repository)->entries,
                                          paths_below(absolute, (*repository)->work_tree))
                       : NULL;
}

static bool vouches(const struct repository *repository, const char *absolute)
{
    return !repository->is_distrusted || text_list_holds_sorted(&repository->vouched, absolute);
}

static enum credential_verdict ask_git(void *context, const char *path,
                                       const struct wire_writer *contents)
{
    struct tracking *tracking = context;
    scoped_free char *absolute = paths_join(tracking->directory, path);
    const struct repository *repository;
    const struct git_entry *entry = find_entry(tracking, absolute, &repository);
    if (!entry)
        return CREDENTIAL_HIDDEN;
    return vouches(repository, absolute) ||
                   (contents && git_entries_match(&repository->entries, entry, contents))
               ? CREDENTIAL_EXPOSED
               : CREDENTIAL_DOUBTED;
}

struct tracking *tracking_open(const char *directory, const struct text_list *reveal,
                               const char *ledgers, struct error *error)
{
    scoped(tracking_cleanup) struct tracking *tracking = allocate(1, sizeof *tracking);
    tracking->directory = text_copy(directory);
    tracking->ledgers = text_copy(ledgers);
    tracking->root = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (tracking->root < 0) {
        error_set_errno(error, "cannot open %s", directory);
        return NULL;
    }
    const struct classifier_description description = {tracking->root, directory, reveal, ask_git,
                                                       tracking};
    tracking->classifier = classifier_open(&description, error);
    return tracking->classifier ? take_pointer(&tracking) : NULL;
}

void tracking_destroy(struct tracking *tracking)
{
    while (tracking->count > 0)
        repository_destroy(tracking->repositories[--tracking->count]);
    classifier_cleanup(&tracking->classifier);
    close_fd(&tracking->root);
    text_list_clear(&tracking->vouched);
    text_list_clear(&tracking->unedited);
    free(tracking->directory);
    free(tracking->ledgers);
    free(tracking);
}

struct classifier *tracking_classifier(struct tracking *tracking)
{
    return tracking->classifier;
}

static bool is_unedited(const struct repository *repository, const struct git_entry *entry,
                        const char *absolute)
{
    scoped_writer struct wire_writer contents = {0};
    return git_config_load_bytes(AT_FDCWD, absolute, FILE_SIZE_LIMIT, &contents) &&
           git_entries_match(&repository->entries, entry, &contents);
}

static void list_entry(struct tracking *tracking, const struct repository *repository,
                       const struct git_entry *entry, const char *path)
{
    scoped_free char *absolute = paths_join(tracking->directory, path);
    scoped_free char *usual = paths_join(repository->work_tree, ".git");
    bool server_can_tell =
        paths_below(usual, tracking->directory) && text_equal(usual, repository->place.own);
    tracking->listed_size += sizeof(uint32_t) + strlen(path) + 1;
    if (vouches(repository, absolute))
        text_list_add(&tracking->vouched, path);
    else if (!server_can_tell && is_unedited(repository, entry, absolute))
        text_list_add(&tracking->unedited, path);
}

/* Adds its submodules to `pending`. */
static void list_repository(struct tracking *tracking, const struct repository *repository,
                            struct text_list *pending)
{
    const char *inner = paths_below(repository->work_tree, tracking->directory);
    const char *outer = paths_below(tracking->directory, repository->work_tree);
    for (size_t index = 0;
         index < repository->entries.count && tracking->listed_size < LISTED_SIZE_LIMIT; index++) {
        const struct git_entry *entry = &repository->entries.items[index];
        const char *name = git_entries_path(&repository->entries, entry);
        scoped_free char *joined = outer ? NULL : path_join(inner, name);
        const char *path = !outer ? joined : *outer ? paths_below(name, outer) : name;
        if (path && entry->mode == SUBMODULE_MODE) {
            text_list_take(pending, paths_join(tracking->directory, path));
        } else if (path && S_ISREG(entry->mode) && classifier_kind(tracking->classifier, path)) {
            list_entry(tracking, repository, entry, path);
        }
    }
}

/* Of the repository that holds the directory, and of its submodules. */
static void list_tracked(struct tracking *tracking)
{
    scoped_text_list struct text_list pending = {0};
    if (!tracking->is_listed)
        text_list_add(&pending, tracking->directory);
    tracking->is_listed = true;
    for (size_t next = 0; next < pending.count && next < REPOSITORY_LIMIT; next++) {
        const struct repository *repository = find_repository(tracking, pending.items[next]);
        if (repository && (next == 0 || text_equal(repository->work_tree, pending.items[next])))
            list_repository(tracking, repository, &pending);
    }
}

void tracking_list(struct tracking *tracking, struct text_list *paths)
{
    list_tracked(tracking);
    text_list_extend(paths, &tracking->vouched);
    text_list_extend(paths, &tracking->unedited);
}

static bool write_ledger(const char *name, const struct wire_writer *bytes, struct error *error)
{
    scoped_writer struct wire_writer present = {0};
    return (files_read(name, LEDGER_SIZE_LIMIT, &present, error) && present.size == bytes->size &&
            memcmp(present.data, bytes->data, bytes->size) == 0) ||
           files_replace(name, bytes->data, bytes->size, DURABILITY_POWER, error);
}

bool tracking_distrust(struct tracking *tracking, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    scoped_writer struct wire_writer bytes = {0};
    list_tracked(tracking);
    wire_put_u32(&bytes, LEDGER_FORMAT);
    wire_put_text_list(&bytes, &tracking->vouched);
    name_ledgers(tracking, tracking->directory, &names);
    bool written = files_make_directories(tracking->ledgers, error);
    for (size_t index = 0; written && index < names.count; index++)
        written = write_ledger(names.items[index], &bytes, error);
    return written;
}

bool tracking_load_staged(struct tracking *tracking, const char *path, struct wire_writer *contents)
{
    scoped_free char *absolute = paths_join(tracking->directory, path);
    const struct repository *repository;
    const struct git_entry *entry = find_entry(tracking, absolute, &repository);
    if (!entry || !S_ISREG(entry->mode) || !paths_below(repository->work_tree, tracking->directory))
        return false;
    scoped_free char *hash = hex_encode(entry->hash, repository->entries.hash_size);
    const char *const arguments[] = {"--git-dir", repository->place.own, "cat-file", "blob", hash,
                                     NULL};
    /* A guest's replacement reference could make git give another object. */
    return git_query_whole(tracking->directory, arguments, contents) &&
           git_entries_match(&repository->entries, entry, contents);
}
