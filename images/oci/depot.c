#include "images/oci/depot.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "vmm/base/document.h"
#include "vmm/base/units.h"
#include "vmm/shared/control/control.h"

#define PARTIAL ".part"
#define DEFAULT_BYTE_LIMIT (32 * GIBIBYTE)
#define HIGHEST_BYTE_LIMIT (1024 * GIBIBYTE)

static bool ends_with(const char *text, const char *suffix)
{
    return strlen(text) >= strlen(suffix) &&
           text_equal(text + strlen(text) - strlen(suffix), suffix);
}

static int lock_depot(const struct runtime *runtime, int operation, struct error *error)
{
    static const char *const shelves[] = {SHELF_IMAGE_BLOBS, SHELF_IMAGE_ROOTS, SHELF_IMAGE_NAMES};
    for (size_t index = 0; index < ARRAY_LENGTH(shelves); index++) {
        scoped_free char *shelf = store_path(runtime, shelves[index], NULL);
        if (!files_make_directories(shelf, error))
            return -1;
    }
    scoped_free char *path = store_path(runtime, "images", NULL);
    return files_lock(path, O_RDONLY | O_DIRECTORY, operation, error);
}

bool depot_open(struct depot *depot, const struct runtime *runtime, struct error *error)
{
    const char *limit = getenv("CORDON_IMAGE_LIMIT");
    depot->runtime = runtime;
    depot->byte_limit = DEFAULT_BYTE_LIMIT;
    if (limit && limit[0] && !units_parse_size(limit, &depot->byte_limit, error))
        return failure_within(error, "CORDON_IMAGE_LIMIT");
    if (depot->byte_limit > HIGHEST_BYTE_LIMIT)
        return failure(error, "CORDON_IMAGE_LIMIT is out of range; give at most 1T");
    depot->lock = lock_depot(runtime, LOCK_SH, error);
    return depot->lock >= 0;
}

void depot_close(struct depot *depot)
{
    close_fd(&depot->lock);
}

bool depot_claim(const struct depot *depot, const char *shelf, const char *name,
                 struct claim *claim, struct error *error)
{
    claim->path = store_path(depot->runtime, shelf, name);
    claim->partial = text_format("%s" PARTIAL, claim->path);
    while (!files_exist(claim->path)) {
        scoped_fd int fd = files_lock(claim->partial, O_RDWR | O_CREAT, LOCK_EX, error);
        struct stat locked, named;
        if (fd < 0)
            return false;
        /* Whoever held it may have published or deleted it. */
        if (fstat(fd, &locked) < 0 || stat(claim->partial, &named) < 0 ||
            locked.st_ino != named.st_ino)
            continue;
        if (!files_exist(claim->path)) {
            claim->fd = take_fd(&fd);
            break;
        }
        unlink(claim->partial);
    }
    return true;
}

bool claim_publish(struct claim *claim, struct error *error)
{
    /* An equal file that is there stays, since templates are told apart by its inode. */
    if (files_exist(claim->path))
        return true;
    if (fsync(claim->fd) < 0 || rename(claim->partial, claim->path) < 0)
        return failure_errno(error, "cannot write %s", claim->path);
    close_fd(&claim->fd);
    scoped_free char *shelf = text_copy(claim->path);
    return files_sync(dirname(shelf), error);
}

void claim_release(struct claim *claim)
{
    if (claim->fd >= 0 && !claim->keep)
        unlink(claim->partial);
    close_fd(&claim->fd);
    free(claim->path);
    free(claim->partial);
    *claim = CLAIM_EMPTY;
}

bool depot_set_name(const struct depot *depot, const struct image_name *name, const char *id,
                    const char *digest, const struct text_list *blobs, struct error *error)
{
    scoped_free char *path = images_record_path(depot->runtime, name);
    scoped_json json_t *record = json_pack(
        "{si ss ss ss? sI so}", "format", IMAGE_RECORD_FORMAT, "name", name->text, "id", id,
        "digest", digest, "created", (json_int_t)time(NULL), "blobs", document_text_list(blobs));
    return document_write(path, record, DURABILITY_POWER, error);
}

static json_t *read_records(const struct runtime *runtime, struct error *error)
{
    scoped_free char *shelf = store_path(runtime, SHELF_IMAGE_NAMES, NULL);
    scoped_text_list struct text_list names = {0};
    scoped_json json_t *records = json_array();
    if (!files_list(shelf, &names, error))
        return NULL;
    for (size_t index = 0; index < names.count; index++) {
        if (!ends_with(names.items[index], ".json"))
            continue;
        scoped_free char *path = store_path(runtime, SHELF_IMAGE_NAMES, names.items[index]);
        json_t *record = document_read(path, IMAGE_RECORD_FORMAT, error);
        if (record) {
            json_array_append_new(records, record);
        } else if (error->code != ENOENT) {
            error_append(error, "; or remove it with `cordon image rm`");
            return NULL;
        }
    }
    return take_pointer(&records);
}

/* `record` is NULL for a built-in image. */
static void describe(const struct runtime *runtime, const char *name, json_t *record, json_t *list)
{
    struct error removed;
    struct stat status;
    scoped_free char *path = images_find(runtime, name, &removed);
    if (!path || stat(path, &status) < 0)
        return;
    json_t *digest = json_object_get(record, "digest");
    const char *source = !record ? "built-in" : json_is_string(digest) ? "pulled" : "imported";
    json_int_t created = record ? document_get_integer(record, "created") : status.st_mtime;
    json_array_append_new(list,
                          json_pack("{ss ss sO? sO? sI sI}", "name", name, "source", source, "id",
                                    json_object_get(record, "id"), "digest", digest, "bytes",
                                    (json_int_t)status.st_blocks * 512, "created", created));
}

json_t *depot_describe_all(const struct runtime *runtime, struct error *error)
{
    scoped_free char *built_in = text_format("%s/images", runtime->locations.resources);
    scoped_text_list struct text_list files = {0};
    scoped_json json_t *records = read_records(runtime, error);
    if (!records || !files_list(built_in, &files, error))
        return NULL;
    json_t *list = json_array();
    for (size_t index = 0; index < files.count; index++) {
        if (ends_with(files.items[index], ".erofs")) {
            *strrchr(files.items[index], '.') = '\0';
            describe(runtime, files.items[index], NULL, list);
        }
    }
    for (size_t index = 0; index < json_array_size(records); index++) {
        json_t *record = json_array_get(records, index);
        describe(runtime, json_string_value(json_object_get(record, "name")) ?: "", record, list);
    }
    return list;
}

bool depot_remove_name(const struct runtime *runtime, const char *name, struct error *error)
{
    if (images_is_built_in(runtime, name))
        return failure(error, "%s is built in, and cannot be removed", name);
    scoped_image_name struct image_name parsed = {0};
    if (!image_name_parse(name, &parsed, error))
        return false;
    scoped_free char *path = images_record_path(runtime, &parsed);
    if (unlink(path) == 0)
        return true;
    return errno == ENOENT
               ? failure(error, "there is no image named '%s'; `cordon image ls` lists them", name)
               : failure_errno(error, "cannot remove %s", path);
}

/* A template would keep the root's blocks in use, and can never be started again. */
static void remove_templates(const struct runtime *runtime, ino_t root)
{
    scoped_free char *shelf = store_path(runtime, SHELF_TEMPLATES, NULL);
    scoped_text_list struct text_list names = {0};
    struct error left_alone;
    files_list(shelf, &names, &left_alone);
    for (size_t index = 0; index < names.count; index++) {
        scoped_free char *path = store_path(runtime, SHELF_TEMPLATES, names.items[index]);
        scoped_free char *image = text_format("%s/" FILE_IMAGE, path);
        scoped_entry struct entry entry = ENTRY_EMPTY;
        struct stat status;
        if (stat(image, &status) == 0 && status.st_ino == root &&
            entry_lock(&entry, path, LOCK_EX | LOCK_NB, &left_alone))
            entry_withdraw(&entry, runtime, &left_alone);
    }
}

static bool sweep(const struct runtime *runtime, const char *shelf, const struct text_list *needed,
                  bool thorough, struct depot_collected *collected, struct error *error)
{
    scoped_free char *shelf_path = store_path(runtime, shelf, NULL);
    scoped_text_list struct text_list names = {0};
    if (!files_list(shelf_path, &names, error))
        return false;
    for (size_t index = 0; index < names.count; index++) {
        const char *name = names.items[index];
        scoped_free char *path = store_path(runtime, shelf, name);
        struct stat status;
        if (text_list_contains(needed, name) || ends_with(name, ".json") ||
            (!thorough && !image_is_digest(name)) || lstat(path, &status) < 0)
            continue;
        if (status.st_nlink > 1)
            remove_templates(runtime, status.st_ino);
        if (lstat(path, &status) < 0 || unlink(path) < 0)
            return failure_errno(error, "cannot remove %s", path);
        collected->files++;
        collected->bytes += status.st_nlink == 1 ? status.st_blocks * 512 : 0;
    }
    return true;
}

bool depot_collect(const struct runtime *runtime, bool thorough, struct depot_collected *collected,
                   struct error *error)
{
    scoped_fd int lock = lock_depot(runtime, LOCK_EX | LOCK_NB, error);
    if (lock < 0 && error->code == EWOULDBLOCK) {
        if (!thorough)
            return true;
        runtime_notify(runtime, "waiting for a pull or an import to end");
        lock = lock_depot(runtime, LOCK_EX, error);
    }
    scoped_json json_t *records = lock < 0 ? NULL : read_records(runtime, error);
    if (!records)
        return false;
    scoped_text_list struct text_list needed = {0};
    for (size_t index = 0; index < json_array_size(records); index++) {
        json_t *record = json_array_get(records, index);
        text_list_add(&needed, json_string_value(json_object_get(record, "id")) ?: "");
        document_get_text_list(record, "blobs", &needed);
    }
    return sweep(runtime, SHELF_IMAGE_BLOBS, &needed, thorough, collected, error) &&
           sweep(runtime, SHELF_IMAGE_ROOTS, &needed, thorough, collected, error) &&
           sweep(runtime, SHELF_IMAGE_NAMES, &needed, thorough, collected, error);
}
