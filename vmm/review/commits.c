/*
 * The guest's objects are laid out in a scratch directory that is no repository: it has no
 * configuration, hooks, alternates or references, and packs are indexed afresh. libgit2 checks the
 * hash of whatever it reads from there. An object reaches the host only after all that it names,
 * so the host's repository is connected at every moment.
 */
#include "vmm/review/commits.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <git2/odb_backend.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/base/units.h"
#include "vmm/review/library.h"

#define OBJECTS ".git/objects/"
#define UNSOUND "the sandbox's commits are damaged or incomplete"
#define TOO_LARGE "the sandbox's commits are too large; apply its files instead"
#define OBJECT_SIZE_LIMIT GIBIBYTE
#define TOTAL_SIZE_LIMIT (16 * GIBIBYTE)
/* Room for a pack, and for the base and the result of a delta, all of the largest size. */
#define MEMORY_LIMIT (4 * OBJECT_SIZE_LIMIT)

enum {
    PENDING_LIMIT = 8 << 20
};

struct wanted {
    git_oid hash;
    git_object_t type;
    bool expanded; /* what it names has been asked for */
};

struct copier {
    git_odb *host;
    git_odb *guest;
    git_repository *parser; /* wraps `guest` */
    struct wanted *pending;
    size_t pending_count, pending_capacity;
    uint64_t total_size;
    size_t commit_count;
};

static void copier_clear(struct copier *copier)
{
    git_repository_free(copier->parser);
    git_odb_free(copier->guest);
    git_odb_free(copier->host);
    free(copier->pending);
}

static bool count_size(struct copier *copier, uint64_t size, struct error *error)
{
    copier->total_size += size;
    return (size <= OBJECT_SIZE_LIMIT && copier->total_size <= TOTAL_SIZE_LIMIT) ||
           failure(error, TOO_LARGE);
}

static bool unsound(struct error *error)
{
    const git_error *last = git_error_last();
    return last && last->klass == GIT_ERROR_NOMEMORY ? failure(error, TOO_LARGE)
                                                     : library_failure(UNSOUND, error);
}

static bool lay_out_loose(const char *directory, const struct version *file, struct error *error)
{
    const char *name = file->path + strlen(OBJECTS);
    scoped_free char *folder = text_format("%s/%.2s", directory, name);
    scoped_free char *path = path_join(directory, name);
    if (!files_make_directories(folder, error))
        return false;
    scoped_fd int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd < 0 ? path_failure("write", path, error) : version_write(file, fd, error);
}

static bool lay_out_pack(const char *directory, const struct version *file, struct error *error)
{
    scoped_free char *folder = path_join(directory, "pack");
    scoped_writer struct wire_writer contents = {0};
    if (!files_make_directories(folder, error) || !version_load(file, &contents, error))
        return false;
    scoped_git(git_indexer) *indexer = NULL;
    git_indexer_progress progress = {0};
    return (git_indexer_new(&indexer, folder, 0, NULL, NULL) == 0 &&
            git_indexer_append(indexer, contents.data, contents.size, &progress) == 0 &&
            git_indexer_commit(indexer, &progress) == 0) ||
           unsound(error);
}

static bool lay_out(struct copier *copier, const char *directory, const struct changeset *changeset,
                    struct error *error)
{
    for (size_t index = 0; index < changeset->count; index++) {
        const struct version *file = &changeset->entries[index].version;
        bool loose = fnmatch(OBJECTS "[0-9a-f][0-9a-f]/[0-9a-f]*", file->path, FNM_PATHNAME) == 0;
        bool pack = fnmatch(OBJECTS "pack/*.pack", file->path, FNM_PATHNAME) == 0;
        if (!S_ISREG(file->mode) || !(loose || pack))
            continue;
        if (!count_size(copier, file->size, error) ||
            !(loose ? lay_out_loose : lay_out_pack)(directory, file, error))
            return false;
    }
    git_odb_backend *loose = NULL, *packed = NULL;
    return (git_odb_new(&copier->guest) == 0 &&
            git_odb_backend_loose(&loose, directory, -1, false, 0, 0) == 0 &&
            git_odb_add_backend(copier->guest, loose, 1) == 0 &&
            git_odb_backend_pack(&packed, directory) == 0 &&
            git_odb_add_backend(copier->guest, packed, 2) == 0 &&
            git_repository_wrap_odb(&copier->parser, copier->guest) == 0) ||
           library_failure("cannot read the sandbox's commits", error);
}

static bool want(struct copier *copier, const git_oid *hash, git_object_t type, struct error *error)
{
    if (copier->pending_count == PENDING_LIMIT)
        return count_size(copier, TOTAL_SIZE_LIMIT, error);
    if (copier->pending_count == copier->pending_capacity)
        array_append(copier->pending, copier->pending_capacity);
    copier->pending[copier->pending_count++] = (struct wanted){.hash = *hash, .type = type};
    return true;
}

static bool want_history(struct copier *copier, const git_commit *commit, struct error *error)
{
    for (unsigned index = 0; index < git_commit_parentcount(commit); index++) {
        if (!want(copier, git_commit_parent_id(commit, index), GIT_OBJECT_COMMIT, error))
            return false;
    }
    return want(copier, git_commit_tree_id(commit), GIT_OBJECT_TREE, error);
}

static bool want_entries(struct copier *copier, const git_tree *tree, struct error *error)
{
    for (size_t index = 0; index < git_tree_entrycount(tree); index++) {
        const git_tree_entry *entry = git_tree_entry_byindex(tree, index);
        const char *name = git_tree_entry_name(entry);
        if (strchr(name, '/') || text_equal(name, ".") || text_equal(name, "..") ||
            strcasecmp(name, ".git") == 0) {
            scoped_free char *printable = path_printable(name);
            return failure(error, "a commit holds a file named '%.200s', which git forbids",
                           printable);
        }
        /* A submodule's commit belongs to another repository. */
        git_object_t type = git_tree_entry_type(entry);
        if (type != GIT_OBJECT_COMMIT && !want(copier, git_tree_entry_id(entry), type, error))
            return false;
    }
    return true;
}

static bool expand(struct copier *copier, const struct wanted *wanted, struct error *error)
{
    if (wanted->type == GIT_OBJECT_BLOB)
        return true;
    scoped_git(git_object) *object = NULL;
    if (git_object_lookup(&object, copier->parser, &wanted->hash, wanted->type) < 0)
        return unsound(error);
    return wanted->type == GIT_OBJECT_TREE ? want_entries(copier, (git_tree *)object, error)
                                           : want_history(copier, (git_commit *)object, error);
}

static bool copy(struct copier *copier, const struct wanted *wanted, struct error *error)
{
    scoped_git(git_odb_object) *object = NULL;
    if (git_odb_read(&object, copier->guest, &wanted->hash) < 0)
        return unsound(error);
    git_oid written;
    copier->commit_count += wanted->type == GIT_OBJECT_COMMIT;
    return git_odb_write(&written, copier->host, git_odb_object_data(object),
                         git_odb_object_size(object), wanted->type) == 0 ||
           library_failure("cannot write to the repository", error);
}

static bool visit(struct copier *copier, struct error *error)
{
    struct wanted wanted = copier->pending[--copier->pending_count];
    if (wanted.expanded)
        return copy(copier, &wanted, error);
    bool known = git_odb_exists_ext(copier->host, &wanted.hash, GIT_ODB_LOOKUP_NO_REFRESH) == 1;
    size_t size = 0;
    git_object_t type = GIT_OBJECT_INVALID;
    if (git_odb_read_header(&size, &type, known ? copier->host : copier->guest, &wanted.hash) < 0)
        return unsound(error);
    if (type != wanted.type)
        return failure(error, UNSOUND ": %s is of the wrong type", git_oid_tostr_s(&wanted.hash));
    if (known)
        return true;
    copier->pending[copier->pending_count++].expanded = true;
    return count_size(copier, size, error) && expand(copier, &wanted, error);
}

static void restore_memory_limit(const struct rlimit *usual)
{
    setrlimit(RLIMIT_DATA, usual);
}

/*
 * A small pack can hold deltas and objects of any size, and libgit2 builds each one in memory to
 * learn its hash, before we see it. It does cope with an allocation that fails.
 */
static struct rlimit limit_memory(void)
{
    struct rlimit usual = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_DATA, &usual);
    scoped_writer struct wire_writer status = {0};
    struct error unknown;
    const char *line = files_read("/proc/self/status", 1 << 20, &status, &unknown)
                           ? strstr((char *)status.data, "\nVmData:")
                           : NULL;
    uint64_t used = line ? strtoull(strchr(line, ':') + 1, NULL, 10) * 1024 : 0;
    uint64_t installed = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    uint64_t most = used + MIN(MEMORY_LIMIT, installed / 2);
    setrlimit(RLIMIT_DATA, &(struct rlimit){MIN(usual.rlim_cur, most), usual.rlim_max});
    return usual;
}

static bool copy_objects(struct commit_import *import, git_repository *repository,
                         const struct changeset *changeset, struct error *error)
{
    scoped(restore_memory_limit) const struct rlimit usual = limit_memory();
    scoped(copier_clear) struct copier copier = {0};
    if (git_repository_odb(&copier.host, repository) < 0)
        return library_failure("cannot open the repository", error);
    bool copied = lay_out(&copier, import->scratch, changeset, error) &&
                  want(&copier, &import->head, GIT_OBJECT_COMMIT, error);
    while (copied && copier.pending_count > 0)
        copied = visit(&copier, error);
    import->commit_count = copier.commit_count;
    return copied;
}

static bool check_branch(const struct commit_import *import, git_repository *repository,
                         const char *name, struct error *error)
{
    int valid = 0;
    if (git_branch_name_is_valid(&valid, import->branch) < 0 || !valid)
        return failure(error, "'%s' cannot be the name of a git branch; choose another",
                       import->branch);
    scoped_git(git_reference) *head = NULL;
    scoped_git(git_reference) *existing = NULL;
    bool exists = git_reference_lookup(&existing, repository, name) == 0;
    if (exists && git_reference_target(existing) &&
        git_oid_equal(git_reference_target(existing), &import->head))
        return true;
    if ((git_reference_lookup(&head, repository, "HEAD") == 0 &&
         text_equal(git_reference_symbolic_target(head), name)) ||
        (exists && git_branch_is_checked_out(existing)))
        return failure(error, "the branch %s is checked out; choose another name, and merge that",
                       import->branch);
    return !exists || import->force ||
           failure(error, "the branch %s exists; choose another name, or move it with --force",
                   import->branch);
}

static bool flush(const struct destination *destination, struct error *error)
{
    return syncfs(destination->root) == 0 ||
           failure_errno(error, "cannot flush %s", destination->path);
}

bool commits_import(struct commit_import *import, const struct destination *destination,
                    const struct changeset *changeset, struct error *error)
{
    scoped_git(git_repository) *repository = NULL;
    if (git_repository_open(&repository, destination->path) < 0)
        return library_failure("--git-branch needs a workspace at the top of a repository", error);
    scoped_free char *name = text_format("refs/heads/%s", import->branch);
    if (!check_branch(import, repository, name, error) ||
        !files_remove_tree(import->scratch, error) ||
        !files_make_directories(import->scratch, error))
        return false;
    bool copied = copy_objects(import, repository, changeset, error);
    struct error ignored;
    files_remove_tree(import->scratch, &ignored);
    /* The branch must not reach the device before its objects, nor the sandbox go before both. */
    if (!copied || !flush(destination, error))
        return false;
    git_oid present;
    if (git_reference_name_to_id(&present, repository, name) == 0 &&
        git_oid_equal(&present, &import->head))
        return true;
    scoped_git(git_reference) *branch = NULL;
    if (git_reference_create(&branch, repository, name, &import->head, import->force,
                             "cordon apply") < 0)
        return library_failure("cannot make the branch", error);
    return flush(destination, error);
}
