/* The description of one file, which guest-init writes and the host reads. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "vmm/base/cleanup.h"
#include "vmm/shared/protocol/file_record.h"
#include "vmm/shared/protocol/protocol.h"

enum {
    NANOSECONDS_PER_SECOND = 1000000000
};

static const int64_t end_of_year_9999 = 253402300799;

void guest_file_clear(struct guest_file *file)
{
    free(file->path);
    free(file->owner);
    free(file->group);
    free(file->link_target);
    text_list_clear(&file->metadata);
    *file = (struct guest_file){0};
}

const char *guest_file_name(const struct guest_file *file)
{
    const char *name = strrchr(file->path, '/') + 1;
    return *name ? name : file->path;
}

void guest_change_clear(struct guest_change *change)
{
    free(change->name);
    guest_file_clear(&change->file);
    *change = (struct guest_change){0};
}

void guest_file_encode(const struct guest_file *file, struct wire_writer *payload)
{
    wire_put_text(payload, file->path);
    wire_put_u32(payload, file->mode);
    wire_put_u64(payload, file->size);
    wire_put_u64(payload, file->modified);
    wire_put_u32(payload, file->modified_nanoseconds);
    wire_put_text(payload, file->owner);
    wire_put_text(payload, file->group);
    wire_put_text(payload, file->link_target);
    wire_put_text_list(payload, &file->metadata);
}

static char *get_text_within(struct wire_reader *payload, size_t limit)
{
    const char *text = wire_get_text(payload);
    payload->failed |= strlen(text) > limit;
    return text_copy(payload->failed ? "" : text);
}

static void get_metadata(struct wire_reader *payload, struct text_list *metadata)
{
    size_t total = 0;
    for (uint32_t count = wire_get_u32(payload); count > 0 && !payload->failed; count--) {
        const char *pair = wire_get_text(payload);
        total += strlen(pair);
        payload->failed |= total > INIT_METADATA_LIMIT || !strchr(pair, '=');
        if (!payload->failed)
            text_list_add(metadata, pair);
    }
}

bool guest_file_decode(struct wire_reader *payload, struct guest_file *file)
{
    file->path = get_text_within(payload, PATH_MAX);
    file->mode = wire_get_u32(payload);
    file->size = wire_get_u64(payload);
    int64_t modified = (int64_t)wire_get_u64(payload);
    file->modified = MAX(MIN(modified, end_of_year_9999), 0);
    file->modified_nanoseconds = wire_get_u32(payload);
    file->owner = get_text_within(payload, NAME_MAX);
    file->group = get_text_within(payload, NAME_MAX);
    file->link_target = get_text_within(payload, PATH_MAX);
    if (!*file->link_target)
        free_pointer(&file->link_target);
    get_metadata(payload, &file->metadata);
    return wire_finished(payload) && file->path[0] == '/' && file->size <= INT64_MAX &&
           file->modified_nanoseconds < NANOSECONDS_PER_SECOND;
}
