#include "vmm/host/project/pinner.h"

#include "vmm/base/clock.h"
#include "vmm/base/path.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

enum {
    SURVEY_ENTRY_LIMIT = 20000000,
    READ_ATTEMPTS = 8,
};

bool pinner_open(struct pinner *pinner, struct packer *packer, const struct pin_request *request,
                 struct error *error)
{
    *pinner = (struct pinner){.packer = packer, .request = request};
    struct stat status;
    for (size_t index = 0; request->hidden_paths && index < request->hidden_paths->count; index++) {
        if (stat(request->hidden_paths->items[index], &status) == 0)
            fs_identity_add(&pinner->excluded, &status);
    }
    pinner->root = open(request->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (pinner->root < 0 || fstat(pinner->root, &status) < 0)
        return failure_errno(error, "cannot open %s", request->directory);
    pinner->device = status.st_dev;
    return true;
}

void pinner_close(struct pinner *pinner)
{
    close_fd(&pinner->root);
    free_pointer(&pinner->excluded.items);
}

static enum fs_walk_step survey_entry(void *context, const char *path)
{
    struct pinner *pinner = context;
    const struct path_rules *rules = pinner->request->rules;
    struct stat status;
    if (!path_rules_match(rules, PATH_RULE_DENY, path))
        return path_rules_reach_below(rules, PATH_RULE_DENY, path) ? FS_WALK_ENTER : FS_WALK_PASS;
    if (fs_host_status(pinner->root, path, &status) == 0 && !S_ISDIR(status.st_mode) &&
        status.st_nlink > 1)
        fs_identity_add(&pinner->excluded, &status);
    return FS_WALK_ENTER;
}

bool pinner_admits(struct pinner *pinner, const char *path, const struct stat *status)
{
    const struct path_rules *rules = pinner->request->rules;
    bool is_directory = S_ISDIR(status->st_mode);
    if ((!is_directory && !S_ISREG(status->st_mode) && !S_ISLNK(status->st_mode)) ||
        path_rules_match(rules, PATH_RULE_DENY, path))
        return false;
    if (!is_directory &&
        (status->st_nlink < 2 || !path_rules_reach_below(rules, PATH_RULE_DENY, "")))
        return true;

    /* Without a whole survey, any file with several names might be a denied one. */
    if (!is_directory && pinner->survey == PINNER_NOT_SURVEYED)
        pinner->survey = fs_host_walk(pinner->root, "", SURVEY_ENTRY_LIMIT, survey_entry, pinner)
                             ? PINNER_SURVEY_FAILED
                             : PINNER_SURVEYED;
    return !fs_identity_listed(&pinner->excluded, status) &&
           (is_directory || pinner->survey == PINNER_SURVEYED);
}

/* A time well in the future is another machine's clock, and no change that is under way. */
static bool changed_since(const struct item *item, int64_t time)
{
    return item->changed >= time &&
           item->changed < clock_nanoseconds(CLOCK_REALTIME) + FS_COARSE_TIME_STEP;
}

bool pinner_is_racy(const struct item *item)
{
    return changed_since(item, clock_nanoseconds(CLOCK_REALTIME) - fs_time_step(item->changed));
}

static bool report(struct pinner *pinner, struct error *error)
{
    const struct pin_request *request = pinner->request;
    if (!request->progress ||
        request->progress(request->context, pinner->files, pinner->bytes_read))
        return true;
    errno = ECANCELED;
    return failure_errno(error, "the project was not pinned");
}

bool pinner_list(struct pinner *pinner, int directory, const char *path, struct item *item,
                 struct text_list *names, struct error *error)
{
    if (pinner->request->entering)
        pinner->request->entering(pinner->request->context, directory);

    _Alignas(struct dirent64) char batch[8192];
    ssize_t size = lseek(directory, 0, SEEK_SET);
    while (size >= 0 && (size = getdents64(directory, batch, sizeof batch)) > 0) {
        for (ssize_t at = 0; at < size;) {
            const struct dirent64 *entry = (const struct dirent64 *)(batch + at);
            if (fs_host_check_name(entry->d_name) == 0)
                text_list_add(names, entry->d_name);
            at += entry->d_reclen;
        }
    }
    struct stat status;
    if ((size < 0 && errno != ENOENT) || fstat(directory, &status) < 0)
        return path_failure("list", *path ? path : ".", error);
    text_list_sort(names);
    *item = item_of_status(&status);
    pinner->unsettled |= changed_since(item, pinner->started);
    return report(pinner, error);
}

/* Git renews the times of an object that it would have written, and our link changes one too. */
static bool is_unchanged(const struct pinner_leaf *leaf, const struct item *previous)
{
    if (!previous || item_is_through(previous))
        return false;
    if (!leaf->is_object)
        return item_matches_status(previous, &leaf->status);
    return S_ISREG(previous->mode) && previous->inode == leaf->status.st_ino &&
           previous->size == (uint64_t)leaf->status.st_size;
}

static bool needs_screening(const struct pinner *pinner, const struct pinner_leaf *leaf)
{
    struct tracking *tracking = pinner->request->tracking;
    return tracking && !leaf->is_object &&
           classifier_concern(tracking_classifier(tracking), leaf->path, &leaf->status);
}

/* Whether git tracks a file can change while the file does not. What is in `.git` it never does. */
static bool stays_screened(const struct pinner *pinner, const struct pinner_leaf *leaf)
{
    return !needs_screening(pinner, leaf) || path_is_in_git(leaf->path) ||
           classifier_judge_path(tracking_classifier(pinner->request->tracking), leaf->path) <
               CREDENTIAL_MASKED;
}

/* If it were simply missing, the guest's git would commit the deletion of a file that it lists. */
static bool store_staged(struct pinner *pinner, const char *path, struct item *item,
                         struct error *error)
{
    const struct pin_request *request = pinner->request;
    scoped_writer struct wire_writer staged = {0};
    *item = (struct item){.mode = item_git_mode(item->mode)};
    if (!path_rules_match(request->rules, PATH_RULE_DENY, ".git/objects") &&
        tracking_load_staged(request->tracking, path, &staged))
        return packer_put_bytes(pinner->packer, staged.data, staged.size, item, error);
    *item = (struct item){0};
    return true;
}

static bool withhold(struct pinner *pinner, const char *path, enum credential_verdict verdict,
                     struct item *item, struct error *error)
{
    if (pinner->request->left_out)
        text_list_add(pinner->request->left_out, path);
    if (verdict == CREDENTIAL_DOUBTED)
        return store_staged(pinner, path, item, error);
    *item = (struct item){0};
    return true;
}

static bool store(struct pinner *pinner, const struct pinner_leaf *leaf, int fd, struct item *item,
                  struct error *error)
{
    if (S_ISREG(item->mode))
        return leaf->is_object ? packer_put_object(pinner->packer, fd, leaf->name, item, error)
                               : packer_put_file(pinner->packer, fd, item, error);
    char target[PATH_MAX];
    ssize_t size = readlinkat(fd, "", target, sizeof target);
    return size < 0 ? failure_errno(error, "cannot read it")
                    : packer_put_bytes(pinner->packer, target, size, item, error);
}

/* If it was replaced since it was examined, sets `*replaced` and the new status instead. */
static bool read_leaf(struct pinner *pinner, struct pinner_leaf *leaf, struct item *item,
                      bool *replaced, struct error *error)
{
    int flags = S_ISLNK(leaf->status.st_mode) ? O_PATH : O_RDONLY | O_NONBLOCK | O_NOCTTY;
    scoped_fd int fd = openat(leaf->parent, leaf->name, flags | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && errno != ENOENT && errno != ELOOP)
        return failure_errno(error, "cannot open it");

    struct stat after;
    *replaced = fd < 0 || fstat(fd, &after) < 0 || after.st_ino != leaf->status.st_ino ||
                after.st_mode != leaf->status.st_mode;
    if (*replaced) {
        if (fstatat(leaf->parent, leaf->name, &leaf->status, AT_SYMLINK_NOFOLLOW) < 0)
            leaf->status.st_mode = 0;
        return true;
    }

    *item = item_of_status(&after);
    bool racy = pinner_is_racy(item);
    scoped_writer struct wire_writer screened = {0};
    enum credential_verdict verdict =
        needs_screening(pinner, leaf)
            ? classifier_judge(tracking_classifier(pinner->request->tracking), leaf->path, fd,
                               &after, &screened)
            : CREDENTIAL_PLAIN;
    if (credential_is_hidden(verdict))
        return withhold(pinner, leaf->path, verdict, item, error);
    if (screened.data ? !packer_put_bytes(pinner->packer, screened.data, screened.size, item, error)
                      : !store(pinner, leaf, fd, item, error))
        return false;
    pinner->bytes_read += item->size;
    bool torn = !leaf->is_object && (fstat(fd, &after) < 0 || !item_matches_status(item, &after));
    pinner->unsettled |= torn;
    item->flags = (racy || torn) && !leaf->is_object ? ITEM_RACY : 0;
    if (after.st_nlink > 1 || after.st_dev != pinner->device)
        item->flags |= ITEM_SHARED_INODE;
    return true;
}

bool pinner_take_leaf(struct pinner *pinner, const struct pinner_leaf *leaf,
                      const struct item *previous, struct item *item, struct error *error)
{
    pinner->files++;
    if (is_unchanged(leaf, previous) && stays_screened(pinner, leaf)) {
        *item = *previous;
        return true;
    }

    struct pinner_leaf latest = *leaf;
    bool replaced = true;
    *item = (struct item){0};
    for (int attempt = 0; replaced && attempt < READ_ATTEMPTS; attempt++) {
        if (!read_leaf(pinner, &latest, item, &replaced, error)) {
            scoped_free char *printable = path_printable(leaf->path);
            return failure_within(error, "%s", printable);
        }
        pinner->unsettled |= replaced;
        if (replaced &&
            (S_ISDIR(latest.status.st_mode) || !pinner_admits(pinner, leaf->path, &latest.status)))
            return true;
    }
    pinner->unsettled |= !leaf->is_object && changed_since(item, pinner->started);
    return report(pinner, error);
}
