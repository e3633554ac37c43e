#include "vmm/host/saves/pulled_copies.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "vmm/base/checksum.h"
#include "vmm/base/document.h"
#include "vmm/host/saves/snapshots.h"

#define PREFIX "pool."

struct copy {
    char *name;
    char *reference;   /* as in image_name.text */
    int64_t confirmed; /* when it was last found current, by our clock and not its maker's */
};

struct copies {
    struct copy *items;
    size_t count;
};

static void copies_clear(struct copies *copies)
{
    for (size_t index = 0; index < copies->count; index++) {
        free(copies->items[index].name);
        free(copies->items[index].reference);
    }
    free(copies->items);
}

char *pulled_copy_name(const struct image_name *reference, const char *digest)
{
    /* Two tags of one artifact each get a copy, which share their files, and may move apart. */
    scoped_free char *both = text_format("%s %s", reference->text, digest);
    const char *slash = strrchr(reference->repository, '/');
    return text_format(PREFIX "%.40s-%012" PRIx64, slash ? slash + 1 : reference->repository,
                       checksum_bytes(both, strlen(both), 0) >> 16);
}

/* NULL unless it is a copy: the user's can have the prefix too, and a record of a push. */
static char *find_reference(const struct snapshot *snapshot)
{
    scoped_json json_t *origin = snapshot_read_origin(snapshot);
    scoped_free char *spelled = document_get_text(origin, "reference");
    scoped_free char *digest = document_get_text(origin, "digest");
    scoped_image_name struct image_name reference = {0};
    struct error damaged;
    if (!spelled || !digest || !image_name_parse(spelled, &reference, &damaged))
        return NULL;
    scoped_free char *due = pulled_copy_name(&reference, digest);
    return text_equal(snapshot->name, due) ? take_pointer(&reference.text) : NULL;
}

bool pulled_copy_recognize(const struct snapshot *snapshot)
{
    scoped_free char *reference = find_reference(snapshot);
    return reference != NULL;
}

static void add_if_copy(const struct runtime *runtime, const char *name, struct copies *copies)
{
    scoped_snapshot struct snapshot snapshot = SNAPSHOT_CLOSED;
    struct error skipped;
    if (!text_starts_with(name, PREFIX) || !snapshot_open(&snapshot, runtime, name, &skipped))
        return;
    scoped_free char *reference = find_reference(&snapshot);
    struct stat record;
    if (reference && fstatat(snapshot.entry.lock, FILE_ORIGIN, &record, 0) == 0)
        *array_append(copies->items, copies->count) =
            (struct copy){text_copy(name), take_pointer(&reference), record.st_mtime};
}

static struct copies list_copies(const struct runtime *runtime)
{
    scoped_text_list struct text_list names = {0};
    struct error absent;
    store_list(runtime, SHELF_SNAPSHOTS, &names, &absent);
    struct copies copies = {0};
    for (size_t index = 0; index < names.count; index++)
        add_if_copy(runtime, names.items[index], &copies);
    return copies;
}

char *pulled_copy_newest(const struct runtime *runtime, const struct image_name *reference)
{
    scoped(copies_clear) struct copies copies = list_copies(runtime);
    const struct copy *newest = NULL;
    for (size_t index = 0; index < copies.count; index++) {
        const struct copy *copy = &copies.items[index];
        if (text_equal(copy->reference, reference->text) &&
            (!newest || copy->confirmed > newest->confirmed))
            newest = copy;
    }
    return newest ? text_copy(newest->name) : NULL;
}

void pulled_copy_make_current(const struct runtime *runtime, const struct image_name *reference,
                              const char *kept)
{
    scoped_free char *directory = store_path(runtime, SHELF_SNAPSHOTS, kept);
    scoped_free char *record = text_format("%s/" FILE_ORIGIN, directory);
    utimensat(AT_FDCWD, record, NULL, 0);
    scoped(copies_clear) struct copies copies = list_copies(runtime);
    for (size_t index = 0; index < copies.count; index++) {
        const struct copy *copy = &copies.items[index];
        if (text_equal(copy->reference, reference->text) && !text_equal(copy->name, kept))
            store_remove(runtime, SHELF_SNAPSHOTS, copy->name, LOCK_EX | LOCK_NB);
    }
}

void pulled_copies_remove_unwanted(const struct runtime *runtime,
                                   const struct text_list *references)
{
    scoped_text_list struct text_list wanted = {0};
    for (size_t index = 0; index < references->count; index++) {
        scoped_image_name struct image_name reference = {0};
        struct error has_no_copy;
        if (image_name_parse(references->items[index], &reference, &has_no_copy))
            text_list_add(&wanted, reference.text);
    }
    scoped(copies_clear) struct copies copies = list_copies(runtime);
    for (size_t index = 0; index < copies.count; index++) {
        if (!text_list_contains(&wanted, copies.items[index].reference))
            store_remove(runtime, SHELF_SNAPSHOTS, copies.items[index].name, LOCK_EX | LOCK_NB);
    }
}
