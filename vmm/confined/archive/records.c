#include "vmm/confined/archive/records.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"
#include "vmm/confined/archive/base.h"
#include "vmm/shared/layers/layer.h"
#include "vmm/shared/protocol/archive_records.h"
#include "vmm/shared/protocol/tree.h"

struct unpacking {
    struct decompressor decompressor;
    int channel;
    const char *directory;

    struct wire_writer plan;
    uint64_t budget, base_budget;
    bool takes_base, takes_project;
    const char *part; /* names the file, unless it is empty: then the record does */
    struct text_list files;

    int fd; /* of the file being written */
    uint64_t file_size;
    uint64_t offset; /* data only moves forward */
    uint64_t received;
};

static void unpacking_close(struct unpacking *unpacking)
{
    decompressor_close(&unpacking->decompressor);
    wire_writer_clear(&unpacking->plan);
    text_list_clear(&unpacking->files);
    close_fd(&unpacking->fd);
}

static bool pass_on(const struct unpacking *unpacking, const struct frame *record,
                    struct error *error)
{
    const struct wire_writer payload = {(uint8_t *)record->payload.data, record->payload.size, 0};
    return frame_send(unpacking->channel, record->type, &payload, error);
}

static bool take_start(struct unpacking *unpacking, struct error *error)
{
    struct frame record;
    if (!decompressor_get(&unpacking->decompressor, &record, error))
        return false;
    if (record.type != ARCHIVE_START || !text_equal(wire_get_text(&record.payload), ARCHIVE_MAGIC))
        return failure(error, "it is not a Cordon snapshot");
    uint32_t version = wire_get_u32(&record.payload);
    if (version > ARCHIVE_VERSION)
        return failure(error, "it is in format %u, which is newer than this Cordon; upgrade Cordon",
                       version);
    return pass_on(unpacking, &record, error);
}

static bool await_plan(struct unpacking *unpacking, struct error *error)
{
    struct frame plan;
    if (!frame_receive(unpacking->channel, -1, &unpacking->plan, &plan, error))
        return false;
    unpacking->budget = wire_get_u64(&plan.payload);
    unpacking->base_budget = wire_get_u64(&plan.payload);
    unpacking->takes_base = wire_get_u8(&plan.payload);
    unpacking->takes_project = wire_get_u8(&plan.payload);
    unpacking->part = wire_get_text(&plan.payload);
    wire_get_text_list(&plan.payload, &unpacking->files);
    return true;
}

static bool take_file(struct unpacking *unpacking, struct wire_reader *record, struct error *error)
{
    const char *recorded = wire_get_text(record);
    const char *name = *unpacking->part ? unpacking->part : recorded;
    unpacking->file_size = wire_get_u64(record);
    unpacking->offset = 0;
    if (!wire_finished(record) || !text_list_contains(&unpacking->files, name) ||
        unpacking->file_size > ARCHIVE_FILE_SIZE_LIMIT)
        return failure(error, "it holds a file that has no place in a snapshot");
    scoped_free char *path = text_format("%s/%s", unpacking->directory, name);
    close_fd(&unpacking->fd);
    unpacking->fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return (unpacking->fd >= 0 && ftruncate(unpacking->fd, (off_t)unpacking->file_size) == 0) ||
           failure_errno(error, "cannot create its file %s", name);
}

/* The file is new, so a block of zeros can stay a hole. */
static bool write_sparsely(int fd, const uint8_t *bytes, size_t size, uint64_t offset,
                           struct error *error)
{
    static const uint8_t zeros[LAYER_BLOCK_SIZE];
    size_t unwritten = 0;
    for (size_t at = 0; at < size; at += sizeof zeros) {
        size_t length = MIN(size - at, sizeof zeros);
        if (memcmp(bytes + at, zeros, length) != 0)
            continue;
        if (!io_write_at(fd, bytes + unwritten, at - unwritten, offset + unwritten, error))
            return false;
        unwritten = at + length;
    }
    return io_write_at(fd, bytes + unwritten, size - unwritten, offset + unwritten, error);
}

static bool take_data(struct unpacking *unpacking, struct wire_reader *record, struct error *error)
{
    uint64_t offset = wire_get_u64(record);
    if (record->failed || record->size == 0 || unpacking->fd < 0 || offset < unpacking->offset ||
        offset > unpacking->file_size || record->size > unpacking->file_size - offset)
        return failure(error, "it holds data that is out of place");
    uint64_t cost = roundup(offset % LAYER_BLOCK_SIZE + record->size, LAYER_BLOCK_SIZE);
    if (cost > unpacking->budget)
        return failure(error, "it holds far more data than it declares");
    unpacking->budget -= cost;
    unpacking->received += cost;
    unpacking->offset = offset + record->size;
    return write_sparsely(unpacking->fd, record->data, record->size, offset, error);
}

/* The caller has a receiver of hostile trees, and a reader can make no directory. */
static bool take_project(struct unpacking *unpacking, struct frame record, struct error *error)
{
    unpacking->takes_project = false;
    while (pass_on(unpacking, &record, error)) {
        if (record.type == TREE_END)
            return true;
        if (!decompressor_get(&unpacking->decompressor, &record, error))
            break;
    }
    return false;
}

static bool take_base(struct unpacking *unpacking, struct wire_reader first, struct error *error)
{
    scoped_writer struct wire_writer report = {0};
    unpacking->takes_base = false;
    return base_unpack(unpacking->directory, first, &unpacking->decompressor,
                       unpacking->base_budget, &report, error) &&
           frame_send(unpacking->channel, ARCHIVE_BASE, &report, error);
}

static bool take_end(struct unpacking *unpacking, struct error *error)
{
    scoped_writer struct wire_writer report = {0};
    wire_put_u64(&report, unpacking->received);
    return decompressor_finish(&unpacking->decompressor, error) &&
           frame_send(unpacking->channel, ARCHIVE_END, &report, error);
}

bool records_unpack(int input, int channel, const char *directory, bool whole, struct error *error)
{
    scoped(unpacking_close) struct unpacking unpacking = {
        .channel = channel, .directory = directory, .fd = -1};
    decompressor_open(&unpacking.decompressor, input);
    bool taken = (!whole || take_start(&unpacking, error)) && await_plan(&unpacking, error);
    for (struct frame record; taken && decompressor_get(&unpacking.decompressor, &record, error);) {
        if (record.type == ARCHIVE_END)
            return take_end(&unpacking, error);
        if (record.type == ARCHIVE_FILE)
            taken = take_file(&unpacking, &record.payload, error);
        else if (record.type == ARCHIVE_DATA)
            taken = take_data(&unpacking, &record.payload, error);
        else if (record.type == TREE_DIRECTORY && unpacking.takes_project)
            taken = take_project(&unpacking, record, error);
        else if (record.type == ARCHIVE_BASE && unpacking.takes_base)
            taken = take_base(&unpacking, record.payload, error);
        else
            return failure(error, "it holds a record of unknown type %u", record.type);
    }
    return false;
}
