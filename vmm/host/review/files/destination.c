#include "vmm/host/review/files/destination.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "vmm/host/review/files/comparison.h"

static bool is_private(const struct destination *destination, dev_t device, ino_t inode)
{
    for (size_t index = 0; index < destination->private_count; index++) {
        const struct stat *file = &destination->private_files[index];
        if (file->st_dev == device && file->st_ino == inode)
            return true;
    }
    return false;
}

static bool lies_in_private_directory(const struct destination *destination)
{
    scoped_free char *path = text_copy(destination->path);
    for (char *end = strchr(path, '\0'); end; end = strrchr(path, '/')) {
        *end = '\0';
        struct stat status;
        if (stat(path, &status) == 0 && is_private(destination, status.st_dev, status.st_ino))
            return true;
    }
    return false;
}

struct destination *destination_open(const struct destination_description *description,
                                     struct error *error)
{
    scoped(destination_cleanup) struct destination *destination = allocate(1, sizeof *destination);
    *destination = (struct destination){.path = text_copy(description->path),
                                        .root = -1,
                                        .baseline_path = text_copy(description->baseline_path)};
    for (size_t index = 0; index < description->private_paths->count; index++) {
        struct stat status;
        if (stat(description->private_paths->items[index], &status) == 0)
            *array_append(destination->private_files, destination->private_count) = status;
    }
    if (!(destination->rules = path_rules_create(description->rules, error)))
        return NULL;
    if (!destination->path)
        return take_pointer(&destination);

    if (lies_in_private_directory(destination)) {
        error_set(error, "%s is among Cordon's own files, which no sandbox may change",
                  destination->path);
        return NULL;
    }
    destination->root = open(destination->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    path_rules_locate(destination->rules, destination->root, ".");
    if (destination->root >= 0)
        return take_pointer(&destination);
    error_set_errno(error, "cannot open the workspace %s", destination->path);
    return NULL;
}

void destination_destroy(struct destination *destination)
{
    close_fd(&destination->root);
    baseline_cleanup(&destination->baseline);
    path_rules_cleanup(&destination->rules);
    tracking_cleanup(&destination->tracking);
    free(destination->baseline_path);
    free(destination->private_files);
    free(destination->path);
    free(destination);
}

bool destination_withholds(const struct destination *destination, const char *path, bool *withheld,
                           struct error *error)
{
    struct version host;
    *withheld = path_rules_match(destination->rules, PATH_RULE_DENY, path) ||
                (destination->other_rules &&
                 path_rules_match(destination->other_rules, PATH_RULE_DENY, path));
    if (*withheld)
        return true;
    if (!version_observe(&host, destination->root, path, error))
        return false;
    *withheld = host.mode && is_private(destination, host.device, host.inode);
    return true;
}

bool destination_hides(const struct destination *destination, const char *path)
{
    return destination->tracking &&
           classifier_judge_path(tracking_classifier(destination->tracking), path) >=
               CREDENTIAL_MASKED;
}

const char *destination_protection(const struct destination *destination,
                                   const struct change *change)
{
    const char *rule = path_rules_match(destination->rules, PATH_RULE_PROTECT, change->path);
    if (rule || !(S_ISLNK(change->before.mode) || S_ISLNK(change->after.mode)))
        return rule;
    return path_rules_forbid_symlink(destination->rules, change->path);
}

/* It is read late, as reading the guest's changes can add to it. */
static bool find_record(struct destination *destination, const char *path,
                        const struct baseline_record **record, struct error *error)
{
    if (!destination->baseline &&
        !(destination->baseline = baseline_load(destination->baseline_path, error)))
        return false;
    *record = baseline_find(destination->baseline, path);
    return true;
}

bool destination_was_seen(struct destination *destination, const char *path, bool *seen,
                          struct error *error)
{
    const struct baseline_record *record = NULL;
    bool found = find_record(destination, path, &record, error);
    *seen = record && record->mode;
    return found;
}

/* Copying up keeps a file's size and time, and writing to it does not. */
static bool looks_unwritten(const struct baseline_record *record, const struct version *version)
{
    struct version recorded = {.mode = record->mode};
    return version_git_mode(&recorded) == version_git_mode(version) &&
           record->size == version->size && record->modified.tv_sec == version->modified.tv_sec &&
           record->modified.tv_nsec == version->modified.tv_nsec;
}

bool destination_judge(struct destination *destination, const struct version *host,
                       const struct version *guest, bool *moved, bool *original,
                       struct error *error)
{
    const struct baseline_record *record = NULL;
    struct baseline_record now = {0};
    if (!find_record(destination, host->path, &record, error) ||
        (host->mode && !baseline_observe(destination->root, host->path, &now, error)))
        return false;
    *moved = host->mode != 0;
    *original = false;
    if (!record)
        return true;

    *moved = !(S_ISDIR(record->mode) && S_ISDIR(now.mode)) &&
             baseline_compare(record, &now) != BASELINE_UNCHANGED;
    /* Times can be set, so they are believed only once the host no longer has the contents. */
    *original = S_ISDIR(guest->mode) ? S_ISDIR(record->mode)
                                     : guest->mode && looks_unwritten(record, guest) &&
                                           !looks_unwritten(record, host);
    return true;
}
