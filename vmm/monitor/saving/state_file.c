#include "vmm/monitor/saving/state_file.h"

#include <string.h>

#include "vmm/base/checksum.h"
#include "vmm/base/files.h"

#define MAGIC "CORDONST"
enum {
    VERSION = 1,
    MAGIC_SIZE = 8,
    SIZE_LIMIT = 1 << 30
};

bool state_file_write(const char *path, const struct wire_writer *state, struct error *error)
{
    scoped_writer struct wire_writer file = {0};
    wire_put_raw(&file, MAGIC, MAGIC_SIZE);
    wire_put_u32(&file, VERSION);
    wire_put_u64(&file, checksum_bytes(state->data, state->size, 0));
    wire_put_bytes(&file, state->data, state->size);
    return files_replace(path, file.data, file.size, DURABILITY_PROCESS, error);
}

bool state_file_read(const char *path, struct wire_writer *buffer, struct wire_reader *state,
                     struct error *error)
{
    if (!files_read(path, SIZE_LIMIT, buffer, error))
        return false;
    struct wire_reader file = wire_reader_of(buffer->data, buffer->size);
    char magic[MAGIC_SIZE];
    wire_get_raw(&file, magic, sizeof magic);
    if (memcmp(magic, MAGIC, sizeof magic) != 0)
        return failure(error, "%s is not a saved machine", path);
    uint32_t version = wire_get_u32(&file);
    if (version > VERSION)
        return failure(error, "%s has format version %u; upgrade Cordon", path, version);
    uint64_t checksum = wire_get_u64(&file);
    *state = wire_get_bytes(&file);
    if (!wire_finished(&file) || checksum != checksum_bytes(state->data, state->size, 0))
        return failure(error, "%s is truncated or damaged", path);
    return true;
}
