#include "vmm/host/review/git/lfs_import.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/base/io.h"
#include "vmm/base/path.h"
#include "vmm/host/project/paths.h"

enum {
    SHORTEST_POINTER = 120,
    BATCH_SIZE = 1 << 20, /* bytes of questions, whose answers are 25 times that at most */
};

static bool is_stored(const struct lfs_import *import, const struct lfs_pointer *pointer)
{
    scoped_free char *name = lfs_object_path(pointer);
    scoped_free char *path = path_join(import->directory, name);
    struct stat status;
    return pointer->size == 0 ||
           (stat(path, &status) == 0 && (uint64_t)status.st_size == pointer->size);
}

static bool want(struct lfs_import *import, const struct git_quarantine *quarantine,
                 const struct lfs_pointer *pointer, const char *path, struct error *error)
{
    if (!import->directory) {
        struct error unset;
        scoped_free char *storage =
            git_ask_line(&quarantine->host, GIT_ARGUMENTS("config", "lfs.storage"), &unset);
        import->directory =
            paths_join(quarantine->common_directory, storage && *storage ? storage : "lfs");
    }
    if (is_stored(import, pointer))
        return true;
    if (pointer->size > LFS_SIZE_LIMIT - import->size)
        return failure(error, "the sandbox's LFS objects are too large; apply its files instead");
    import->size += pointer->size;

    struct item object;
    if (!lfs_find_in(quarantine->packs, &quarantine->guest, pointer, &object) &&
        !lfs_find_in(quarantine->packs, &quarantine->base, pointer, &object)) {
        scoped_free char *printable = path_printable(path);
        return failure(error,
                       "the LFS object %s of %.500s is missing or damaged in the sandbox; run "
                       "`git lfs fetch` there or here, or commit the file again",
                       pointer->hash, printable);
    }
    *array_append(import->items, import->count) = (struct lfs_wanted){*pointer, object};
    return true;
}

static bool examine(struct lfs_import *import, const struct git_quarantine *quarantine,
                    struct wire_writer *blobs, struct error *error)
{
    scoped_writer struct wire_writer answer = {0};
    if (!git_ask(&quarantine->clean,
                 GIT_ARGUMENTS("cat-file", "--buffer", "--batch=%(objectsize) %(rest)"), blobs,
                 &answer, error))
        return git_quarantine_failure(error);
    blobs->size = 0;
    const char *end = (char *)answer.data + answer.size;
    for (char *rest = (char *)answer.data, *line; (line = git_next_line(&rest));) {
        char *path;
        size_t size = strtoul(line, &path, 10);
        struct lfs_pointer pointer;
        if (!rest || size >= (size_t)(end - rest))
            return failure(error, "git cat-file gave an answer that Cordon cannot read");
        if (lfs_parse(quarantine->packs, rest, size, &pointer) &&
            !want(import, quarantine, &pointer, path + (*path == ' '), error))
            return false;
        rest += size + 1;
    }
    return true;
}

bool lfs_import_gather(struct lfs_import *import, const struct git_quarantine *quarantine,
                       struct error *error)
{
    scoped_writer struct wire_writer blobs = {0};
    for (const char *line = (char *)quarantine->objects.data; *line;
         line = strchr(line, '\n') + 1) {
        size_t length = git_name_length(line);
        if (!text_starts_with(line + length, " blob "))
            continue;
        char *path;
        uint64_t size = strtoull(line + length + strlen(" blob "), &path, 10);
        if (size < SHORTEST_POINTER || size >= LFS_POINTER_LIMIT)
            continue;
        wire_put_raw(&blobs, line, length);
        wire_put_raw(&blobs, path, strcspn(path, "\n") + 1);
        if (blobs.size >= BATCH_SIZE && !examine(import, quarantine, &blobs, error))
            return false;
    }
    return blobs.size == 0 || examine(import, quarantine, &blobs, error);
}

static bool store(const struct lfs_import *import, struct packs *packs,
                  const struct lfs_wanted *wanted, struct error *error)
{
    uint64_t unique;
    io_random(&unique, sizeof unique);
    scoped_free char *name = lfs_object_path(&wanted->pointer);
    scoped_free char *path = path_join(import->directory, name);
    scoped_free char *parent = path_parent(path);
    /* Git LFS clears away what a kill leaves there. */
    scoped_free char *folder = path_join(import->directory, "tmp");
    scoped_free char *unfinished =
        text_format("%s/cordon-%llx", folder, (unsigned long long)unique);
    if (files_make_directories(parent, error) && files_make_directories(folder, error) &&
        git_lay_file(packs, &wanted->object, unfinished, error) && files_sync(unfinished, error) &&
        (rename(unfinished, path) == 0 || path_failure("write", path, error)))
        return files_sync(parent, error);
    unlink(unfinished);
    return false;
}

bool lfs_import_store(const struct lfs_import *import, struct packs *packs, size_t *count,
                      struct error *error)
{
    for (size_t index = 0; index < import->count; index++) {
        if (is_stored(import, &import->items[index].pointer))
            continue;
        if (!store(import, packs, &import->items[index], error))
            return false;
        ++*count;
    }
    return true;
}

void lfs_import_clear(struct lfs_import *import)
{
    free(import->directory);
    free(import->items);
    *import = (struct lfs_import){0};
}
