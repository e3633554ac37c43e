#include "vmm/host/store/file_sums.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "vmm/base/checksum.h"
#include "vmm/base/document.h"
#include "vmm/shared/layers/generation.h"
#include "vmm/shared/layers/layer.h"

static bool measure(const char *path, const char *name, uint64_t *checksum, uint64_t *bytes,
                    struct error *error)
{
    if (!generation_is_layer(name)) {
        scoped_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
        return fd >= 0 ? checksum_file_range(fd, 0, *bytes, checksum, error)
                       : failure_errno(error, "cannot open %s", path);
    }
    scoped_layer struct layer layer = LAYER_CLOSED;
    if (!layer_open(&layer, path, O_RDONLY, error))
        return false;
    *bytes = layer_data_size(&layer);
    return layer.sealed ? layer_checksum(&layer, checksum, error)
                        : failure(error, "%s was never finished", path);
}

json_t *file_sums_take(const struct entry *entry, const char *name, json_t *known,
                       struct error *error)
{
    scoped_free char *path = entry_file(entry, name);
    struct stat status;
    if (stat(path, &status) < 0) {
        error_set_errno(error, "cannot find %s", path);
        return NULL;
    }
    json_int_t modified = (json_int_t)status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec;
    if (document_get_integer(known, "size") == status.st_size &&
        document_get_integer(known, "inode") == (json_int_t)status.st_ino &&
        document_get_integer(known, "modified") == modified)
        return json_incref(known);
    uint64_t checksum = 0;
    uint64_t bytes = status.st_size;
    if (!measure(path, name, &checksum, &bytes, error))
        return NULL;
    scoped_free char *digits = text_format("%016" PRIx64, checksum);
    return json_pack("{ss sI sI sI sI}", "checksum", digits, "bytes", (json_int_t)bytes, "size",
                     (json_int_t)status.st_size, "inode", (json_int_t)status.st_ino, "modified",
                     modified);
}

bool file_sums_equal(json_t *first, json_t *second)
{
    return json_equal(json_object_get(first, "checksum"), json_object_get(second, "checksum"));
}
