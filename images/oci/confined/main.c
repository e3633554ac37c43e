/* cordon-unpack-image: see images/oci/documents/unpacking.h. */
#include <stdlib.h>
#include <unistd.h>

#include "images/oci/confined/decompress.h"
#include "images/oci/confined/ext4.h"
#include "images/oci/confined/unpack.h"
#include "images/oci/documents/unpacking.h"
#include "vmm/base/frame.h"
#include "vmm/jail/reader.h"
#include "vmm/jail/survey.h"

static bool decompress(void *source, struct error *error)
{
    return decompress_slice(*(struct slice *)source, STDOUT_FILENO, error);
}

static enum build_message find(struct rootfs *rootfs, const char *path, struct wire_writer *answer)
{
    struct error absent;
    const struct rootfs_inode *inode = rootfs_find(rootfs, path, &absent);
    if (!inode || !S_ISREG(inode->mode)) {
        wire_put_text(answer, inode ? "it is not a file" : absent.message);
        return BUILD_ABSENT;
    }
    wire_put_u64(answer, inode->blocks.first * CONTENTS_BLOCK_SIZE);
    wire_put_u64(answer, inode->size);
    return BUILD_DONE;
}

static bool serve(struct rootfs *rootfs, struct frame *request, struct error *error)
{
    scoped_writer struct wire_writer answer = {0};
    if (request->type == BUILD_FIND)
        return frame_send(STDIN_FILENO, find(rootfs, wire_get_text(&request->payload), &answer),
                          &answer, error);
    /* The last file may end in a hole, and be asked for. */
    if (!unpack_archive(rootfs, STDIN_FILENO, request->type == BUILD_LAYER, error) ||
        !contents_extend(&rootfs->contents, rootfs->contents.end, error))
        return false;
    wire_put_u8(&answer, !rootfs->root->children);
    return frame_send(STDIN_FILENO, BUILD_DONE, &answer, error);
}

/* The tree is left for the end of the process to free. */
static bool build(void *byte_limit, struct error *error)
{
    struct rootfs *rootfs = rootfs_create(STDOUT_FILENO, *(uint64_t *)byte_limit);
    scoped_writer struct wire_writer buffer = {0};
    for (struct frame request; frame_receive(STDIN_FILENO, -1, &buffer, &request, error);) {
        if (request.type == BUILD_FINISH)
            return ext4_write(rootfs, error);
        if (!serve(rootfs, &request, error))
            break;
    }
    return false;
}

int main(int count, char **arguments)
{
    jail_survey_if_asked(JAIL_READER, count, arguments);
    struct jail_reader reader = {
        .name = "the unpacker of the image",
        .descriptors = (int[]){STDIN_FILENO, STDOUT_FILENO},
        .descriptor_count = 2,
        /* A tree at the limits of rootfs.h, or the largest dictionary that xz makes. */
        .memory = 2 * GIBIBYTE,
        .seconds = 4 * 60 * 60,
        .required = strtoul(arguments[count - 1], NULL, 10),
    };
    uint64_t number = count > 2 ? strtoull(arguments[2], NULL, 10) : 0;
    struct slice source = {STDIN_FILENO, number, count > 3 ? strtoull(arguments[3], NULL, 10) : 0};
    if (count == 5 && text_equal(arguments[1], "decompress")) {
        reader.work = decompress;
        reader.context = &source;
    } else if (count == 4 && text_equal(arguments[1], "build")) {
        reader.work = build;
        reader.context = &number;
        /* Each entry may take a block for its last bytes, and have room for one of attributes. */
        reader.file_size = 2 * number + UINT64_C(3) * ROOTFS_ENTRY_LIMIT * CONTENTS_BLOCK_SIZE;
    }
    return reader.work ? jail_read_as_program(&reader) : 2;
}
