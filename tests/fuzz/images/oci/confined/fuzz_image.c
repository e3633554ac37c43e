/*
 * An image's layers, from tar archives to a tree to ext4. Nothing may appear on the host, and what
 * libext2fs reads from the filesystem must be the tree.
 *
 * The headers and their checksums are made for the input, which can then damage them.
 *
 * Covers: images/oci/confined/contents.c images/oci/confined/ext4.c images/oci/confined/rootfs.c
 * images/oci/confined/decompress.c images/oci/confined/unpack.c
 */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "images/oci/confined/decompress.h"
#include "images/oci/confined/ext4.h"
#include "images/oci/confined/unpack.h"
#include "images/oci/documents/unpacking.h"
#include "tests/fuzz/images/oci/confined/filesystem.h"
#include "tests/fuzz/tools.h"
#include "vmm/base/frame.h"
#include "vmm/base/io.h"

enum {
    RECORD_SIZE = 512,
    ARCHIVE_LIMIT = 256 << 10,
    LAYER_LIMIT = 8,
    OPTION_IMPORT = 1, /* a plain archive, in which no name is special */
    DECOMPRESSED_LIMIT = 4 << 20,
    RAW_BYTES = 0, /* in place of an entry's type: the payload goes into the archive as it is */
};

#define BYTE_LIMIT (300 * MEBIBYTE)

struct tar_header {
    char name[100], mode[8], uid[8], gid[8], size[12], modified[12], checksum[8];
    char type, target[100], magic[8], owners[64], major[8], minor[8], rest[167];
};

/* In octal where that fits, and otherwise in GNU's base 256. */
static void set_number(char *field, size_t width, uint64_t number)
{
    if (number >> 3 * (width - 1) == 0) {
        snprintf(field, width, "%0*llo", (int)width - 1, (unsigned long long)number);
        return;
    }
    for (size_t index = width; index-- > 0; number = (int64_t)number >> 8)
        field[index] = (char)number;
    field[0] |= (char)0x80;
}

static void set_text(char *field, size_t width, const char *text)
{
    memcpy(field, text, strnlen(text, width));
}

/* Each KEY=VALUE goes behind its length in decimal, which counts itself. */
static void put_pax_records(struct wire_reader *entry, struct wire_writer *data)
{
    for (struct wire_reader pair; !(pair = wire_get_bytes(entry)).failed;) {
        scoped_free char *length = text_format("%06zu ", pair.size + strlen("000000 \n"));
        wire_put_raw(data, length, strlen(length));
        wire_put_raw(data, pair.data, pair.size);
        wire_put_u8(data, '\n');
    }
}

static void put_entry(struct wire_writer *archive, char type, struct wire_reader entry)
{
    struct tar_header header = {.type = type};
    memcpy(header.magic, "ustar\00000", sizeof header.magic);
    memset(header.checksum, ' ', sizeof header.checksum);
    scoped_writer struct wire_writer data = {0};
    if (type == 'x' || type == 'g') {
        put_pax_records(&entry, &data);
    } else {
        set_text(header.name, sizeof header.name, wire_get_text(&entry));
        set_text(header.target, sizeof header.target, wire_get_text(&entry));
        struct wire_reader contents = wire_get_bytes(&entry);
        wire_put_raw(&data, contents.data, contents.size);
    }
    set_number(header.size, sizeof header.size, data.size);
    set_number(header.mode, sizeof header.mode, wire_get_u32(&entry));
    set_number(header.uid, sizeof header.uid, wire_get_u64(&entry));
    set_number(header.gid, sizeof header.gid, wire_get_u64(&entry));
    set_number(header.modified, sizeof header.modified, wire_get_u64(&entry));
    set_number(header.major, sizeof header.major, wire_get_u32(&entry));
    set_number(header.minor, sizeof header.minor, wire_get_u32(&entry));
    /* Whatever is left overwrites part of the header. */
    size_t offset = wire_get_u16(&entry) % sizeof header;
    wire_get_raw(&entry, (char *)&header + offset,
                 entry.failed ? 0 : MIN(entry.size, sizeof header - offset));
    unsigned sum = 0;
    for (size_t index = 0; index < sizeof header; index++)
        sum += ((const uint8_t *)&header)[index];
    set_number(header.checksum, sizeof header.checksum, sum);
    size_t padding = roundup(data.size, RECORD_SIZE) - data.size;
    memset(wire_extend(&data, padding), 0, padding);
    wire_put_raw(archive, &header, sizeof header);
    wire_put_raw(archive, data.data, data.size);
}

/* What cordon-image does between the two jailed processes. */
static bool decompress_to_frames(const struct wire_writer *archive, struct wire_writer *frames)
{
    scoped_fd int input = tools_file_of(wire_reader_of(archive->data, archive->size));
    scoped_fd int output = memfd_create("decompressed", MFD_ALLOW_SEALING);
    fuzz_require(ftruncate(output, DECOMPRESSED_LIMIT) == 0);
    fuzz_require(fcntl(output, F_ADD_SEALS, F_SEAL_GROW) == 0);
    struct error error;
    if (!decompress_slice((struct slice){input, 0, archive->size}, output, &error))
        return false;
    size_t size = roundup(lseek(output, 0, SEEK_CUR), RECORD_SIZE);
    if (size > 0) {
        wire_put_u32(frames, BUILD_DATA);
        wire_put_u32(frames, size);
        fuzz_succeeds(io_read_at(output, wire_extend(frames, size), size, 0, &error));
    }
    frame_put(frames, BUILD_END, NULL, 0);
    return true;
}

static bool add_layer(struct rootfs *rootfs, uint8_t options, struct wire_reader entries)
{
    _Static_assert(sizeof(struct tar_header) == RECORD_SIZE, "a header is one record");
    scoped_writer struct wire_writer archive = {0};
    wire_extend(&archive, 0);
    while (entries.size > 0 && !entries.failed && archive.size < ARCHIVE_LIMIT) {
        char type = (char)wire_get_u8(&entries);
        struct wire_reader entry = wire_get_bytes(&entries);
        if (type == RAW_BYTES)
            wire_put_raw(&archive, entry.data, entry.size);
        else
            put_entry(&archive, type, entry);
    }
    scoped_writer struct wire_writer frames = {0};
    if (!decompress_to_frames(&archive, &frames))
        return false;
    scoped_fd int channel = tools_file_of(wire_reader_of(frames.data, frames.size));
    return unpack_archive(rootfs, channel, !(options & OPTION_IMPORT), &(struct error){0});
}

static bool flatten(struct wire_reader input)
{
    uint8_t options = wire_get_u8(&input);
    scoped_fd int image = tools_file_of((struct wire_reader){0});
    scoped_free char *path = text_format("/proc/self/fd/%d", image);
    scoped(rootfs_cleanup) struct rootfs *rootfs = rootfs_create(image, BYTE_LIMIT);
    bool unpacked = true;
    while (unpacked && input.size > 0 && !input.failed && rootfs->layer < LAYER_LIMIT)
        unpacked = add_layer(rootfs, options, wire_get_bytes(&input));
    tools_check_outside();
    if (!unpacked)
        return false;
    scoped_writer struct wire_writer tree = {0}, filesystem = {0};
    struct error error;
    filesystem_describe_tree(rootfs, &tree);
    /* libext2fs refuses an access control list that is malformed. */
    if (!ext4_write(rootfs, &error))
        return false;
    filesystem_describe_image(path, &filesystem);
    fuzz_require(tools_equal(&tree, &filesystem));
    return true;
}

void fuzz_seed(struct fuzz_seeds *seeds)
{
    tools_make_outside();
    notation_add_seeds(seeds, "images/oci/confined/fuzz_image", flatten);
}

void fuzz_one(const uint8_t *data, size_t size)
{
    notation_try(flatten, data, size);
}
