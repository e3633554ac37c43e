#include "vmm/review/changeset.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "devices/fs/host.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/frame.h"
#include "vmm/base/units.h"
#include "vmm/guest/changes.h"

enum {
    ENTRY_LIMIT = 2000000,
    PATH_BYTES_LIMIT = 256 << 20, /* of all paths together */
    NANOSECONDS_PER_SECOND = 1000000000,
};

#define FILE_SIZE_LIMIT (1024 * GIBIBYTE) /* holes included */

struct parser {
    struct changeset *changeset;
    struct wire_reader input;
    size_t path_bytes;
};

static bool malformed(struct error *error)
{
    return failure(error, "the sandbox's list of changes is malformed; fetch what you need with "
                          "`cordon cp`, or drop it all with `cordon discard`");
}

static bool too_much(const char *what, const char *path, struct error *error)
{
    scoped_free char *printable = path_printable(path);
    return failure(error, "the branch holds %s, at %.200s; delete some in the sandbox", what,
                   printable);
}

/* Takes a file's data frames: whole blocks, in order, within its size. */
static bool take_blocks(struct parser *parser, struct version *file)
{
    file->contents = parser->input;
    struct frame frame;
    uint64_t end = 0;
    for (struct wire_reader rest = parser->input;
         frame_parse(&rest, &frame) == FRAME_COMPLETE && frame.type == CHANGES_DATA;
         parser->input = rest) {
        uint64_t offset = wire_get_u64(&frame.payload);
        if (frame.payload.failed || offset < end || offset >= file->size ||
            offset % CHANGES_BLOCK_SIZE != 0 ||
            frame.payload.size != MIN(file->size - offset, CHANGES_BLOCK_SIZE))
            return false;
        end = offset + frame.payload.size;
    }
    file->contents.size -= parser->input.size;
    return true;
}

/* Decodes what follows the name. */
static bool decode(struct parser *parser, struct frame *frame, struct changeset_entry *entry)
{
    struct version *version = &entry->version;
    mode_t permissions = wire_get_u16(&frame->payload) & ACCESSPERMS;
    uint64_t size = wire_get_u64(&frame->payload);
    version->modified.tv_sec = (time_t)wire_get_u64(&frame->payload);
    version->modified.tv_nsec = wire_get_u32(&frame->payload);
    const char *target = wire_get_text(&frame->payload);
    if (!wire_finished(&frame->payload) || version->modified.tv_nsec >= NANOSECONDS_PER_SECOND)
        return false;
    switch (frame->type) {
    case CHANGES_FILE:
        version->mode = S_IFREG | permissions;
        version->size = size;
        return take_blocks(parser, version);
    case CHANGES_SYMLINK:
        version->mode = S_IFLNK | ACCESSPERMS;
        version->size = strlen(target);
        version->contents = wire_reader_of(target, version->size);
        return version->size > 0 && version->size < PATH_MAX;
    case CHANGES_DIRECTORY:
    case CHANGES_WHOLE_DIRECTORY:
        version->mode = S_IFDIR | permissions;
        entry->whole |= frame->type == CHANGES_WHOLE_DIRECTORY;
        return true;
    default:
        return frame->type == CHANGES_REMOVED;
    }
}

static bool check_limits(struct parser *parser, const struct version *version, struct error *error)
{
    size_t length = strlen(version->path);
    parser->path_bytes += length;
    if (length >= PATH_MAX)
        return too_much("paths that are too long", version->path, error);
    if (version->size > FILE_SIZE_LIMIT)
        return too_much("files of more than a tebibyte", version->path, error);
    if (parser->changeset->count > ENTRY_LIMIT || parser->path_bytes > PATH_BYTES_LIMIT)
        return too_much("too many files", version->path, error);
    return true;
}

static bool parse_directory(struct parser *parser, const char *directory, bool whole, int depth,
                            struct error *error)
{
    struct changeset *changeset = parser->changeset;
    struct frame frame;
    for (const char *previous = ""; frame_parse(&parser->input, &frame) == FRAME_COMPLETE;) {
        if (frame.type == (depth ? CHANGES_CLOSE : CHANGES_END) && frame.payload.size == 0)
            return true;
        const char *name = wire_get_text(&frame.payload);
        if (depth > CHANGES_DEPTH_LIMIT || fs_host_check_name(name) < 0 ||
            strcmp(name, previous) <= 0)
            break;
        previous = name;
        const char *path = path_join(directory, name);
        struct changeset_entry *entry = array_append(changeset->entries, changeset->count);
        *entry = (struct changeset_entry){.version = version_absent(path), .whole = whole};
        if (!decode(parser, &frame, entry))
            break;
        if (!check_limits(parser, &entry->version, error) ||
            (S_ISDIR(entry->version.mode) &&
             !parse_directory(parser, path, entry->whole, depth + 1, error)))
            return false;
    }
    return malformed(error);
}

bool changeset_load(struct changeset *changeset, int fd, struct error *error)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || status.st_size == 0)
        return malformed(error);
    void *mapping = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (mapping == MAP_FAILED)
        return failure_errno(error, "cannot read the stored changes");
    *changeset = (struct changeset){.mapping = mapping, .size = status.st_size};
    struct parser parser = {.changeset = changeset,
                            .input = wire_reader_of(mapping, changeset->size)};
    return parse_directory(&parser, "", false, 0, error) &&
           (wire_finished(&parser.input) || malformed(error));
}

void changeset_clear(struct changeset *changeset)
{
    for (size_t index = 0; index < changeset->count; index++)
        free((char *)changeset->entries[index].version.path);
    free(changeset->entries);
    if (changeset->mapping)
        munmap(changeset->mapping, changeset->size);
    *changeset = (struct changeset){0};
}

static int path_against_entry(const void *path, const void *entry)
{
    return path_compare(path, ((const struct changeset_entry *)entry)->version.path);
}

const struct changeset_entry *changeset_find(const struct changeset *changeset, const char *path)
{
    if (changeset->count == 0)
        return NULL;
    return bsearch(path, changeset->entries, changeset->count, sizeof *changeset->entries,
                   path_against_entry);
}

bool changeset_covers(const struct changeset *changeset, const char *path)
{
    scoped_free char *ancestor = text_copy(path);
    const struct changeset_entry *entry = NULL;
    for (char *slash; !(entry = changeset_find(changeset, ancestor));) {
        if (!(slash = strrchr(ancestor, '/')))
            return false;
        *slash = '\0';
    }
    return entry->whole || !S_ISDIR(entry->version.mode) || text_equal(ancestor, path);
}
