#include "vmm/workspace/project.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/guest/tree.h"
#include "vmm/snapshot/checksum.h"

struct identity {
    dev_t device;
    ino_t inode;
};

struct item {
    char *path; /* relative; "." for the root */
    struct identity identity;
    mode_t mode;
    off_t size;
    struct timespec modified, changed;
};

struct project {
    int root;
    struct path_rules *rules;
    struct item *items; /* each directory before what it holds */
    size_t item_count;
    /* Hidden directories, and denied files that may have another name. */
    struct identity *excluded;
    size_t excluded_count;
};

void project_destroy(struct project *project)
{
    for (size_t index = 0; index < project->item_count; index++)
        free(project->items[index].path);
    free(project->items);
    free(project->excluded);
    path_rules_cleanup(&project->rules);
    close_fd(&project->root);
    free(project);
}

static bool is_excluded(const struct project *project, struct identity identity)
{
    for (size_t index = 0; index < project->excluded_count; index++) {
        if (project->excluded[index].device == identity.device &&
            project->excluded[index].inode == identity.inode)
            return true;
    }
    return false;
}

static bool survey(struct project *project, const char *path, const struct stat *status, int depth,
                   struct error *error);

static bool survey_directory(struct project *project, const char *path, int depth, bool denied,
                             struct error *error)
{
    if (depth >= TREE_DEPTH_LIMIT)
        return failure(error, "%s is nested more than %d deep", path, TREE_DEPTH_LIMIT);
    scoped_fd int directory = files_open_beneath(project->root, path, O_RDONLY | O_DIRECTORY);
    if (directory < 0)
        return denied ||
               failure_errno(error, "cannot read %s, so leave it out with --deny-path", path);
    scoped_free char *handle = text_format("/proc/self/fd/%d", directory);
    scoped_text_list struct text_list names = {0};
    if (!files_list(handle, &names, error))
        return false;
    for (size_t index = 0; index < names.count; index++) {
        const char *name = names.items[index];
        scoped_free char *child = depth ? text_format("%s/%s", path, name) : text_copy(name);
        struct stat status;
        if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            !survey(project, child, &status, depth + 1, error))
            return false;
    }
    return true;
}

static bool survey(struct project *project, const char *path, const struct stat *status, int depth,
                   struct error *error)
{
    struct identity identity = {status->st_dev, status->st_ino};
    bool is_directory = S_ISDIR(status->st_mode);
    if (is_directory ? is_excluded(project, identity)
                     : !S_ISREG(status->st_mode) && !S_ISLNK(status->st_mode))
        return true;
    bool denied = depth > 0 && path_rules_match(project->rules, PATH_RULE_DENY, path);
    if (!denied)
        *array_append(project->items, project->item_count) =
            (struct item){text_copy(path), identity,        status->st_mode,
                          status->st_size, status->st_mtim, status->st_ctim};
    else if (!is_directory && status->st_nlink > 1)
        *array_append(project->excluded, project->excluded_count) = identity;
    return !is_directory || survey_directory(project, path, depth, denied, error);
}

struct project *project_survey(const char *directory, const struct path_rule_lists *rules,
                               const struct text_list *hidden_paths, struct error *error)
{
    scoped(project_cleanup) struct project *project = allocate(1, sizeof *project);
    struct stat status;
    project->root = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    for (size_t index = 0; index < hidden_paths->count; index++) {
        if (stat(hidden_paths->items[index], &status) == 0)
            *array_append(project->excluded, project->excluded_count) =
                (struct identity){status.st_dev, status.st_ino};
    }
    if (project->root < 0 || fstat(project->root, &status) < 0) {
        error_set_errno(error, "cannot open %s", directory);
        return NULL;
    }
    project->rules = path_rules_create(rules, error);
    return project->rules && survey(project, ".", &status, 0, error) ? take_pointer(&project)
                                                                     : NULL;
}

uint64_t project_fingerprint(const struct project *project)
{
    uint64_t fingerprint = 0;
    for (size_t index = 0; index < project->item_count; index++) {
        const struct item *item = &project->items[index];
        const uint64_t facts[] = {
            item->identity.device,
            item->identity.inode,
            item->mode,
            item->size,
            item->changed.tv_sec,
            item->changed.tv_nsec,
            item->modified.tv_sec,
            item->modified.tv_nsec,
            is_excluded(project, item->identity),
        };
        fingerprint = checksum_bytes(item->path, strlen(item->path), fingerprint);
        fingerprint = checksum_bytes(facts, sizeof facts, fingerprint);
    }
    return fingerprint;
}

static bool copy_symlink(const struct project *project, const char *path, int target)
{
    char text[PATH_MAX] = {0};
    scoped_fd int link = files_open_beneath(project->root, path, O_PATH | O_NOFOLLOW);
    return link >= 0 && readlinkat(link, "", text, sizeof text - 1) > 0 &&
           symlinkat(text, target, path) == 0;
}

static bool copy_item(const struct project *project, const struct item *item, int target,
                      struct error *error)
{
    if (S_ISDIR(item->mode))
        return mkdirat(target, item->path, 0700) == 0 || errno == EEXIST ||
               failure_errno(error, "cannot copy %s", item->path);
    if (S_ISLNK(item->mode))
        return copy_symlink(project, item->path, target) ||
               failure_errno(error, "cannot copy %s", item->path);
    scoped_fd int input = files_open_beneath(project->root, item->path, O_RDONLY | O_NONBLOCK);
    if (input < 0)
        return errno == ENOENT ||
               failure_errno(error, "cannot read %s, so leave it out with --deny-path", item->path);
    scoped_fd int output =
        openat(target, item->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return (output >= 0 && files_copy_contents(input, output)) ||
           failure_errno(error, "cannot copy %s", item->path);
}

bool project_copy(const struct project *project, const char *target, struct error *error)
{
    if (!files_make_directories(target, error))
        return false;
    scoped_fd int root = open(target, O_PATH | O_DIRECTORY | O_CLOEXEC);
    for (size_t index = 0; index < project->item_count; index++) {
        const struct item *item = &project->items[index];
        if (!is_excluded(project, item->identity) && !copy_item(project, item, root, error))
            return false;
    }
    /* Backwards, so that a directory is finished after all that it holds. */
    for (size_t index = project->item_count; index-- > 0;) {
        const struct item *item = &project->items[index];
        const struct timespec times[] = {item->modified, item->modified};
        if ((utimensat(root, item->path, times, AT_SYMLINK_NOFOLLOW) < 0 ||
             (!S_ISLNK(item->mode) && fchmodat(root, item->path, item->mode & 0777, 0) < 0)) &&
            errno != ENOENT)
            return failure_errno(error, "cannot finish the copy of %s", item->path);
    }
    return true;
}
