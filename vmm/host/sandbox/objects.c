#include "vmm/host/sandbox/objects.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/checksum.h"
#include "vmm/base/files.h"
#include "vmm/base/io.h"
#include "vmm/base/process.h"
#include "vmm/host/store/images.h"
#include "vmm/shared/control/control.h"
#include "vmm/shared/layers/generation.h"
#include "vmm/shared/layers/layer.h"

#define REINSTALL "; run `make` again, or reinstall Cordon"

static char *resource_path(const struct runtime *runtime, const char *name)
{
    return text_format("%s/%s", runtime->locations.resources, name);
}

char *objects_initramfs_path(const struct runtime *runtime)
{
    return resource_path(runtime, "initramfs.cpio");
}

static bool describe_file(const char *path, struct wire_writer *description, struct error *error)
{
    struct stat status;
    if (stat(path, &status) < 0) {
        error_set_errno(error, "cannot find %s", path);
        error_append(error, REINSTALL);
        return false;
    }
    wire_put_u64(description, status.st_ino);
    wire_put_u64(description, status.st_size);
    wire_put_u64(description, status.st_mtim.tv_sec);
    wire_put_u64(description, status.st_mtim.tv_nsec);
    return true;
}

bool objects_describe(const struct runtime *runtime, const struct shape *shape,
                      struct wire_writer *description, struct error *error)
{
    scoped_free char *image = images_find(runtime, shape->image, error);
    scoped_free char *kernel = resource_path(runtime, "vmlinux");
    scoped_free char *initramfs = objects_initramfs_path(runtime);
    scoped_free char *monitor = resource_path(runtime, "cordon-vmm");
    wire_put_text(description, CORDON_VERSION);
    return image && describe_file(image, description, error) &&
           describe_file(kernel, description, error) &&
           describe_file(initramfs, description, error) &&
           describe_file(monitor, description, error);
}

/*
 * An object is made where it is first needed and only then linked onto the shelf. So the shelf
 * is a cache: it never holds half a file, and may lose any at any time.
 */
static bool offer_to_shelf(const struct runtime *runtime, const char *path, const char *object,
                           struct error *error)
{
    scoped_free char *shelf = store_path(runtime, SHELF_OBJECTS, NULL);
    if (!files_sync(path, error) || !files_make_directories(shelf, error))
        return false;
    return link(path, object) == 0 || errno == EEXIST ||
           failure_errno(error, "cannot link %s", object);
}

static bool pin(const struct runtime *runtime, const char *source, const struct entry *entry,
                const char *name, struct error *error)
{
    scoped_writer struct wire_writer description = {0};
    if (!describe_file(source, &description, error))
        return false;
    scoped_free char *key =
        text_format("%s-%016" PRIx64, name, checksum_bytes(description.data, description.size, 0));
    scoped_free char *object = store_path(runtime, SHELF_OBJECTS, key);
    scoped_free char *path = entry_file(entry, name);
    return link(object, path) == 0 ||
           (store_copy_file(source, path, error) && offer_to_shelf(runtime, path, object, error));
}

/* Damage deeper than this is the guest's to find, and is reported with its log. */
static bool check_image(const char *path, struct error *error)
{
    enum {
        SUPERBLOCK = 1024,
        BLOCK_COUNT_WORD = 9
    };
    const uint32_t erofs_magic = 0xe0f5e1e2;
    uint32_t words[BLOCK_COUNT_WORD + 1];
    struct stat status;
    scoped_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0) {
        error_set_errno(error, "cannot open the image %s", path);
        error_append(error, REINSTALL);
        return false;
    }
    if (!io_read_at(fd, words, sizeof words, SUPERBLOCK, error) || words[0] != erofs_magic ||
        status.st_size / LAYER_BLOCK_SIZE < words[BLOCK_COUNT_WORD])
        return failure(error, "the image %s is corrupt or truncated" REINSTALL, path);
    return true;
}

/* An image in the store never changes and is ours already, so it needs no copy. */
static bool pin_image(const struct runtime *runtime, const char *name, const struct entry *entry,
                      struct error *error)
{
    scoped_free char *image = images_find(runtime, name, error);
    if (!image)
        return false;
    if (images_is_built_in(runtime, name))
        return check_image(image, error) && pin(runtime, image, entry, FILE_IMAGE, error);
    scoped_free char *path = entry_file(entry, FILE_IMAGE);
    return link(image, path) == 0 || failure_errno(error, "cannot use the image %s", name);
}

static bool format_ext4(const char *path, uint64_t block_count, struct error *error)
{
    /* A new layer reads as zeros, so nothing needs clearing, now or by the guest. */
    scoped_free char *extended =
        text_format("offset=%d,lazy_itable_init=1,lazy_journal_init=1,nodiscard,root_owner=0:0,"
                    "num_backup_sb=0",
                    LAYER_DATA_OFFSET);
    scoped_free char *blocks = text_format("%" PRIu64, block_count);
    const char *program = files_exist("/sbin/mke2fs") ? "/sbin/mke2fs" : "mke2fs";
    const struct process_options options = {
        .arguments = (const char *[]){program, "-qF", "-t", "ext4", "-b", "4096", "-I", "256", "-i",
                                      "8192", "-m", "0", "-O", "sparse_super2,^resize_inode", "-E",
                                      extended, path, blocks, NULL},
        .streams = {-1, -1, -1},
    };
    pid_t child = process_spawn(&options, error);
    if (child < 0) {
        error_append(error, "; install e2fsprogs");
        return false;
    }
    return process_wait(child) == 0 ||
           failure(error, "mke2fs could not format %s; check that its disk has room", path);
}

static bool index_written_blocks(struct layer *layer, struct error *error)
{
    static const uint8_t zeros[LAYER_BLOCK_SIZE];
    for (uint64_t block = 0; block < layer->block_count; block++) {
        off_t data = lseek(layer->fd, (off_t)layer_block_offset(block), SEEK_DATA);
        if (data < 0)
            return errno == ENXIO || failure_errno(error, "cannot search a sparse file");
        block = (data - LAYER_DATA_OFFSET) / LAYER_BLOCK_SIZE;
        uint8_t bytes[LAYER_BLOCK_SIZE];
        if (block >= layer->block_count)
            break;
        if (!io_read_at(layer->fd, bytes, sizeof bytes, layer_block_offset(block), error))
            return false;
        if (memcmp(bytes, zeros, sizeof bytes) != 0)
            extent_list_add(&layer->extents, (struct extent){block, 1, BLOCK_DATA, layer->fd});
    }
    return true;
}

bool objects_provide_blank_disk(const struct runtime *runtime, uint64_t size, const char *path,
                                struct error *error)
{
    scoped_free char *key = text_format("blank-%" PRIu64, size);
    scoped_free char *object = store_path(runtime, SHELF_OBJECTS, key);
    scoped_layer struct layer layer = LAYER_CLOSED;
    return link(object, path) == 0 ||
           (layer_create(&layer, path, size / LAYER_BLOCK_SIZE, error) &&
            format_ext4(path, layer.block_count, error) && index_written_blocks(&layer, error) &&
            layer_seal(&layer, error) && offer_to_shelf(runtime, path, object, error));
}

bool objects_provide(const struct runtime *runtime, const struct shape *shape,
                     const struct entry *entry, struct error *error)
{
    scoped_free char *kernel = resource_path(runtime, "vmlinux");
    scoped_free char *root = generation_path(entry->path, KIND_ROOT_DISK, 0);
    scoped_free char *branch = generation_path(entry->path, KIND_BRANCH_DISK, 0);
    return pin_image(runtime, shape->image, entry, error) &&
           pin(runtime, kernel, entry, FILE_KERNEL, error) &&
           objects_provide_blank_disk(runtime, shape->disk, root, error) &&
           objects_provide_blank_disk(runtime, shape->disk, branch, error);
}
