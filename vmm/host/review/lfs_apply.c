#include "vmm/host/review/lfs_apply.h"

#include <fcntl.h>
#include <string.h>

#include "vmm/base/files.h"
#include "vmm/host/project/git_query.h"
#include "vmm/host/reader/reader.h"
#include "vmm/host/review/git/git_refs.h"
#include "vmm/host/review/git/lfs.h"

static bool read_pointer(struct packs *packs, const struct version *version,
                         struct lfs_pointer *pointer, bool *is_pointer, struct error *error)
{
    scoped_writer struct wire_writer contents = {0};
    *is_pointer = false;
    if (!S_ISREG(version->mode) || version->size >= LFS_POINTER_LIMIT)
        return true;
    if (!version_load(version, &contents, error))
        return false;
    *is_pointer = lfs_parse(packs, contents.data, contents.size, pointer);
    return reader_check(packs, error);
}

/* Of the nearest repository above `path`: its work tree, allocated, and its git directory. */
static char *find_repository(struct packs *packs, const struct item *guest, const char *path,
                             struct item *directory)
{
    scoped_free char *above = text_copy(path);
    do {
        *(strrchr(above, '/') ?: above) = '\0';
        scoped_free char *located = git_directory_locate(packs, guest, above);
        if (located) {
            *directory = git_file_find(packs, guest, located);
            return take_pointer(&above);
        }
    } while (*above);
    return NULL;
}

/*
 * The host's attributes decide. A patch shows only the pointer, so otherwise a guest could hide any
 * file's new contents behind one.
 */
static bool is_kept_in_lfs(const struct destination *destination, const char *work_tree,
                           const char *path)
{
    static const char verdict[] = "\0filter\0lfs";
    scoped_fd int beneath =
        files_open_beneath(destination->root, *work_tree ? work_tree : ".", O_PATH | O_DIRECTORY);
    scoped_free char *directory = path_join(destination->path, work_tree);
    scoped_writer struct wire_writer answer = {0};
    const char *below = path + strlen(work_tree) + (*work_tree != '\0');
    const char *arguments[] = {"check-attr", "-z", "filter", "--", below, NULL};
    return beneath >= 0 && git_query_whole(directory, arguments, &answer) &&
           answer.size == strlen(below) + sizeof verdict &&
           memcmp(answer.data + strlen(below), verdict, sizeof verdict) == 0;
}

bool lfs_replace_pointers(struct comparison *outcome, const struct destination *destination,
                          struct packs *packs, const struct item *guest, struct error *error)
{
    uint64_t budget = LFS_SIZE_LIMIT;
    for (struct change *step = outcome->changes; step < outcome->changes + outcome->count; step++) {
        bool is_pointer = false, was_pointer = false;
        struct lfs_pointer pointer, old;
        struct item repository, object;
        if (!read_pointer(packs, &step->after, &pointer, &is_pointer, error) ||
            (is_pointer && !read_pointer(packs, &step->before, &old, &was_pointer, error)))
            return false;
        if (!is_pointer || was_pointer)
            continue;

        scoped_free char *work_tree = find_repository(packs, guest, step->path, &repository);
        bool may_replace = work_tree && pointer.size <= budget &&
                           is_kept_in_lfs(destination, work_tree, step->path);
        budget -= may_replace ? pointer.size : 0;
        if (may_replace && lfs_find_in(packs, &repository, &pointer, &object)) {
            object.mode = step->after.mode;
            step->after = version_of_item(packs, step->path, &object);
        } else if (S_ISREG(step->before.mode)) {
            scoped_free char *path = path_printable(step->path);
            return failure(error,
                           "nothing was applied, because the sandbox has only a Git LFS pointer "
                           "for %.200s; run `git lfs checkout` there, or name the other paths",
                           path);
        }
    }
    return reader_check(packs, error);
}
