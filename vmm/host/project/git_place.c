#include "vmm/host/project/git_place.h"

#include "vmm/base/files.h"
#include "vmm/base/path.h"
#include "vmm/host/project/git_settings.h"
#include "vmm/host/project/paths.h"
#include "vmm/shared/packs/git_config.h"
#include "vmm/shared/packs/git_index.h"

#include <endian.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

enum {
    WITNESS_LIMIT = 4096 /* entries of an index that are looked for in a work tree */
};

char *git_place_read_pointer(const char *directory, const char *name, const char *prefix)
{
    scoped_free char *path = paths_join(directory, name);
    scoped_free char *text = git_config_load(path);
    if (!text || !text_starts_with(text, prefix))
        return NULL;
    for (size_t end = strlen(text); end > 0 && strchr("\r\n", text[end - 1]); end--)
        text[end - 1] = '\0';
    return text_copy(text + strlen(prefix));
}

char *git_place_resolve(const char *base, const char *path)
{
    scoped_free char *joined = paths_join(base, path);
    return paths_follow(joined, NULL, NULL);
}

static bool has(const char *directory, const char *name)
{
    scoped_free char *path = paths_join(directory, name);
    return files_exist(path);
}

bool git_place_find(const char *work_tree, struct git_place *place)
{
    if (!has(work_tree, ".git"))
        return false;
    scoped_free char *pointer = git_place_read_pointer(work_tree, ".git", "gitdir: ");
    place->own = git_place_resolve(work_tree, pointer ?: ".git");
    scoped_free char *common = git_place_read_pointer(place->own, "commondir", "");
    place->common = common ? git_place_resolve(place->own, common) : text_copy(place->own);
    if (has(place->own, "HEAD") && has(place->common, "objects") && has(place->common, "refs"))
        return true;
    git_place_clear(place);
    return false;
}

void git_place_clear(struct git_place *place)
{
    free_pointer(&place->own);
    free_pointer(&place->common);
}

/* The last name of a link back is not followed: a guest's symbolic link may be there. */
static bool links_back(const char *own, const char *work_tree)
{
    scoped_free char *link = git_place_read_pointer(own, "gitdir", "");
    scoped_git_settings struct git_settings settings = {0};
    static const char *const files[] = {"config", "config.worktree"};
    for (size_t index = 0; !link && index < ARRAY_LENGTH(files); index++) {
        scoped_free char *path = paths_join(own, files[index]);
        git_settings_read(&settings, path);
    }
    const char *named = link ? dirname(link) : settings.work_tree;
    scoped_free char *target = named ? git_place_resolve(own, named) : NULL;
    return text_equal(target, work_tree);
}

/* A file born after git looked may have been given the number of one that is gone. */
static bool is_recorded_file(const uint8_t *entry, const char *path)
{
    struct {
        uint32_t changed, changed_nanoseconds, modified[2], device, inode;
    } recorded;
    memcpy(&recorded, entry, sizeof recorded);
    struct statx status;
    if (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS | STATX_BTIME, &status) < 0 ||
        (uint32_t)status.stx_ino != be32toh(recorded.inode))
        return false;
    bool same_device =
        (uint32_t)makedev(status.stx_dev_major, status.stx_dev_minor) == be32toh(recorded.device);
    int64_t seconds = be32toh(recorded.changed);
    uint32_t nanoseconds = be32toh(recorded.changed_nanoseconds);
    return (status.stx_ctime.tv_sec == seconds && status.stx_ctime.tv_nsec == nanoseconds) ||
           (same_device && status.stx_mask & STATX_BTIME &&
            (status.stx_btime.tv_sec < seconds ||
             (status.stx_btime.tv_sec == seconds && status.stx_btime.tv_nsec <= nanoseconds)));
}

/* --separate-git-dir leaves no link back, and moving a worktree breaks it. Inodes still tell. */
static bool indexes_files_of(const char *own, const char *work_tree)
{
    scoped_writer struct wire_writer bytes = {0};
    struct git_index_cursor cursor;
    struct git_index_record record;
    if (!git_place_load_index(own, &bytes) || !git_index_start(&cursor, bytes.data, bytes.size))
        return false;
    for (int tried = 0; tried < WITNESS_LIMIT && git_index_next(&cursor, &record); tried++) {
        scoped_free char *path = text_format("%s/%s", work_tree, record.path);
        if (!is_recorded_file(bytes.data + record.offset, path))
            continue;
        /* A guest's link to a directory of the true work tree leads to the same files. */
        scoped_free char *parent = paths_follow(dirname(path), NULL, NULL);
        if (text_equal(parent, path))
            return true;
    }
    return false;
}

bool git_place_is_proven(const struct git_place *place, const char *work_tree,
                         const char *workspace)
{
    if (!text_equal(place->own, place->common) && !paths_below(place->common, workspace)) {
        const char *record = paths_below(place->own, place->common);
        if (!record || !text_starts_with(record, "worktrees/") ||
            paths_below(place->own, workspace))
            return false;
    }
    return paths_below(place->own, workspace) || links_back(place->own, work_tree) ||
           (text_equal(work_tree, workspace) && indexes_files_of(place->own, work_tree));
}

char *git_place_enclosing(const char *directory)
{
    scoped_free char *path = text_copy(directory);
    struct stat first, status;
    if (stat(path, &first) < 0)
        return NULL;
    for (char *slash; (slash = strrchr(path, '/')); *slash = '\0') {
        scoped_git_place struct git_place place = {0};
        if (stat(path, &status) < 0 || status.st_dev != first.st_dev)
            break;
        if (git_place_find(path, &place))
            return take_pointer(&path);
    }
    return NULL;
}

static bool load(const char *directory, const char *name, struct wire_writer *bytes)
{
    scoped_free char *path = paths_join(directory, name);
    return git_config_load_bytes(AT_FDCWD, path, GIT_INDEX_SIZE_LIMIT, bytes);
}

bool git_place_flatten_index(const char *own, struct wire_writer *bytes, bool *changed)
{
    struct git_index_cursor index, shared;
    scoped_writer struct wire_writer other = {0}, flat = {0};
    *changed = false;
    if (!git_index_start(&index, bytes->data, bytes->size))
        return false;
    if (index.is_flat)
        return true;
    if ((index.shared_name[0] && (!load(own, index.shared_name, &other) ||
                                  !git_index_start(&shared, other.data, other.size))) ||
        !git_index_flatten(&index, &shared, &flat))
        return false;
    wire_writer_clear(bytes);
    *bytes = flat;
    flat = (struct wire_writer){0};
    *changed = true;
    return true;
}

bool git_place_load_index(const char *own, struct wire_writer *bytes)
{
    bool changed;
    return load(own, "index", bytes) && git_place_flatten_index(own, bytes, &changed);
}

char *git_place_main_work_tree(const struct git_place *place)
{
    return !text_equal(place->own, place->common) &&
                   text_equal(path_last_name(place->common), ".git")
               ? path_parent(place->common)
               : NULL;
}
