/* Layers that no tool would make, under the sanitizers. */
#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <string.h>

#include "images/oci/confined/ext4.h"
#include "images/oci/confined/unpack.h"
#include "images/oci/documents/unpacking.h"
#include "tests/unit/unit.h"
#include "vmm/base/files.h"
#include "vmm/base/frame.h"

static uint32_t pick(uint32_t *seed, uint32_t count)
{
    *seed = *seed * 1664525 + 1013904223;
    return (*seed >> 16) % count;
}

/* From so few names that entries keep meeting one another. */
static char *invent_path(uint32_t *seed)
{
    static const char *const directories[] = {"", "", "/", "a/", "b/", "a/b/", "./b//a/"};
    static const char *const names[] = {"a", "b", "c", "c", "d", ".wh.a", ".wh.c", ".wh..wh..opq"};
    const char *directory = directories[pick(seed, ARRAY_LENGTH(directories))];
    return text_format("%s%s", directory, names[pick(seed, ARRAY_LENGTH(names))]);
}

static void put_entry(struct archive *archive, uint32_t *seed)
{
    static const mode_t types[] = {S_IFREG, S_IFDIR, S_IFDIR, S_IFDIR, S_IFLNK, S_IFCHR};
    static const char contents[5000] = "contents";
    scoped_free char *path = invent_path(seed);
    scoped_free char *target = invent_path(seed);
    struct archive_entry *entry = archive_entry_new();
    mode_t type = types[pick(seed, ARRAY_LENGTH(types))];
    archive_entry_set_pathname(entry, path);
    archive_entry_set_mode(entry, type | 0755);
    archive_entry_xattr_add_entry(entry, "user.note", contents, 1 + pick(seed, 300));
    if (type == S_IFLNK)
        archive_entry_set_symlink(entry, target);
    else if (type == S_IFREG && pick(seed, 3) == 0)
        archive_entry_set_hardlink(entry, target);
    else if (type == S_IFREG)
        archive_entry_set_size(entry, pick(seed, sizeof contents));
    assert_int_equal(archive_write_header(archive, entry), ARCHIVE_OK);
    archive_write_data(archive, contents, archive_entry_size(entry));
    archive_entry_free(entry);
}

static bool unpack_invented_layer(struct rootfs *rootfs, uint32_t *seed, struct error *error)
{
    char bytes[64 * 1024];
    size_t size = 0;
    struct archive *archive = archive_write_new();
    archive_write_set_format_pax(archive);
    archive_write_set_bytes_per_block(archive, 0);
    archive_write_open_memory(archive, bytes, sizeof bytes, &size);
    for (int count = 0; count < 4; count++)
        put_entry(archive, seed);
    archive_write_free(archive);
    for (uint32_t damage = pick(seed, 4) ? 0 : 20; damage > 0; damage--)
        bytes[pick(seed, size)] = (char)pick(seed, 256);
    scoped_writer struct wire_writer frames = {0};
    frame_put(&frames, BUILD_DATA, bytes, size);
    frame_put(&frames, BUILD_END, NULL, 0);
    assert_true(files_replace("layer", frames.data, frames.size, DURABILITY_PROCESS, error));
    scoped_fd int layer = open("layer", O_RDONLY | O_CLOEXEC);
    return unpack_archive(rootfs, layer, true, error);
}

static void any_layers_are_refused_or_make_a_filesystem(unused_state)
{
    enum {
        ROUNDS = 300
    };
    int written = 0;
    for (uint32_t round = 0, seed = 1; round < ROUNDS; round++) {
        scoped_fd int image = open("image", O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        scoped(rootfs_cleanup) struct rootfs *rootfs = rootfs_create(image, MEBIBYTE);
        struct error error;
        int layers = 0;
        while (layers < 3 && unpack_invented_layer(rootfs, &seed, &error))
            layers++;
        if (layers == 3) {
            assert_succeeds(ext4_write(rootfs, &error));
            written++;
        }
    }
    assert_in_range(written, ROUNDS / 20, ROUNDS - ROUNDS / 20);
}

static void entries_and_metadata_are_counted_against_their_limits(unused_state)
{
    scoped(rootfs_cleanup) struct rootfs *rootfs = rootfs_create(-1, MEBIBYTE);
    struct error error;
    rootfs->entries = ROOTFS_ENTRY_LIMIT - 2;
    assert_succeeds(rootfs_add(rootfs, "implied/file", S_IFREG, &error));
    assert_null(rootfs_add(rootfs, "another", S_IFREG, &error));
    assert_non_null(strstr(error.message, "limit of 2000000 files"));
    rootfs->entries = 0;
    rootfs->metadata_bytes = ROOTFS_METADATA_LIMIT - 3;
    assert_null(rootfs_add(rootfs, "four", S_IFREG, &error));
    assert_non_null(strstr(error.message, "limit of 512M"));
}

static void hard_links_stop_where_ext4_cannot_count_them(unused_state)
{
    scoped(rootfs_cleanup) struct rootfs *rootfs = rootfs_create(-1, MEBIBYTE);
    struct error error;
    assert_succeeds(rootfs_add(rootfs, "file", S_IFREG, &error));
    assert_succeeds(rootfs_add_hard_link(rootfs, "file", "file", &error));
    for (int count = 1; count < ROOTFS_HARD_LINK_LIMIT; count++) {
        scoped_free char *name = text_format("%d", count);
        assert_succeeds(rootfs_add_hard_link(rootfs, name, "file", &error));
    }
    assert_false(rootfs_add_hard_link(rootfs, "last", "file", &error));
    assert_non_null(strstr(error.message, "limit of 65000 hard links"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(any_layers_are_refused_or_make_a_filesystem),
        cmocka_unit_test(entries_and_metadata_are_counted_against_their_limits),
        cmocka_unit_test(hard_links_stop_where_ext4_cannot_count_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
