/* Branch shares that stand on a pinned tree. */
#include "tests/unit/devices/fs/client.h"

#define PINNED_SHARE(...) SHARE(.mode = FS_SHARE_BRANCH, .pinned_path = "pinned", __VA_ARGS__)
#define PINNED CONFIG(PINNED_SHARE(.baseline_path = "journal"))
#define WITHOUT_PROJECT                                                                            \
    CONFIG((&(struct fs_share){.name = "share", .mode = FS_SHARE_BRANCH, .pinned_path = "pinned"}))

enum {
    MEGABYTE = 1 << 20
};

static void pin_after(const char *script)
{
    scoped_free char *whole = text_format("mkdir -p host; cd host; %s", script);
    scratch_shell(whole);
    host_pin();
}

static void assert_holds(struct client *client, const char *path, const char *text)
{
    assert_done(client_read(client, client_find(client, path)));
    assert_string_equal(client->reply.bytes, text);
}

static int read_at(struct client *client, uint64_t node, uint64_t offset, uint32_t size)
{
    return client_send(client, FUSE_READ, node, fuse_read_in, .fh = node, .offset = offset,
                       .size = size);
}

/* The offset, or a negative errno. */
static int64_t seek(struct client *client, uint64_t node, uint64_t offset, uint32_t whence)
{
    int code = client_send(client, FUSE_LSEEK, node, fuse_lseek_in, .fh = node, .offset = offset,
                           .whence = whence);
    return code ? -code : (int64_t)((struct fuse_lseek_out *)client->reply.bytes)->offset;
}

static void nothing_that_the_host_does_shows(unused_state)
{
    pin_after("mkdir d; printf old | tee d/file edited >removed; ln -s d/file link;"
              "chmod 750 edited; touch -d @1000 edited");
    scoped_client struct client client = {0};
    client_start(&client, PINNED);
    uint64_t known = client_find(&client, "edited");
    scratch_shell("cd host; echo newer >edited; rm -r d link removed; touch d link added");

    assert_done(client_read(&client, known));
    assert_string_equal(client.reply.bytes, "old");
    assert_int_equal(client_find(&client, "edited"), known);
    assert_int_equal(client.reply.entry.attr.mode, S_IFREG | 0750);
    assert_int_equal(client.reply.entry.attr.size, 3);
    assert_int_equal(client.reply.entry.attr.mtime, 1000);
    assert_holds(&client, "d/file", "old");
    assert_holds(&client, "removed", "old");
    assert_done(
        client_call(&client, FUSE_READLINK, client_find(&client, "link"), NULL, 0, NULL, NULL));
    assert_string_equal(client.reply.bytes, "d/file");
    assert_int_equal(client_find(&client, "added"), 0);
    assert_false(client_lists(&client, client.root, "added"));
    assert_true(client_lists(&client, client.root, "removed"));
    assert_int_equal(client_create(&client, client.root, "new"), EROFS);
}

static void a_long_listing_comes_in_pages(unused_state)
{
    pin_after("seq 1000 1299 | xargs touch");
    scoped_client struct client client = {0};
    client_start(&client, PINNED);
    int next = 1000;
    uint64_t offset = 0;
    do {
        assert_done(client_send(&client, FUSE_READDIRPLUS, client.root, fuse_read_in,
                                .offset = offset, .size = 1000));
        for (size_t at = 0; at < client.size;) {
            const struct fuse_direntplus *entry = (const void *)(client.reply.bytes + at);
            scoped_free char *expected = text_format("%d", next);
            if (entry->dirent.name[0] != '.') {
                assert_memory_equal(entry->dirent.name, expected, entry->dirent.namelen);
                next++;
            }
            offset = entry->dirent.off;
            at += FUSE_DIRENTPLUS_SIZE(entry);
        }
        client_save_and_load(&client, PINNED);
    } while (client.size > 0);
    assert_int_equal(next, 1300);
}

static void reads_and_seeks_stay_within_the_file(unused_state)
{
    pin_after("printf first >a; printf second >b; touch empty");
    scoped_client struct client client = {0};
    client_start(&client, PINNED);
    uint64_t node = client_find(&client, "a");
    assert_done(read_at(&client, node, 2, 4096));
    assert_string_equal(client.reply.bytes, "rst");
    const uint64_t beyond[] = {5, 6, INT64_MAX - 4096};
    for (size_t index = 0; index < ARRAY_LENGTH(beyond); index++) {
        assert_done(read_at(&client, node, beyond[index], 4096));
        assert_int_equal(client.size, 0);
        assert_int_equal(seek(&client, node, beyond[index], SEEK_DATA), -ENXIO);
    }
    assert_int_equal(seek(&client, node, 1, SEEK_DATA), 1);
    assert_int_equal(seek(&client, node, 1, SEEK_HOLE), 5);
    assert_int_equal(seek(&client, client_find(&client, "b"), 0, SEEK_HOLE), 6);
    assert_holds(&client, "empty", "");
}

static void holes_stay_holes(unused_state)
{
    pin_after("truncate -s 8M sparse; printf middle >>sparse; truncate -s 16M sparse; echo x >z");
    scoped_client struct client client = {0};
    client_start(&client, PINNED);
    uint64_t node = client_find(&client, "sparse");
    assert_in_range(seek(&client, node, 0, SEEK_DATA), 7 * MEGABYTE, 8 * MEGABYTE);
    assert_in_range(seek(&client, node, 8 * MEGABYTE, SEEK_HOLE), 8 * MEGABYTE + 6, 9 * MEGABYTE);
    assert_int_equal(seek(&client, node, 12 * MEGABYTE, SEEK_DATA), -ENXIO);
    assert_done(read_at(&client, node, 8 * MEGABYTE - 2, 10));
    assert_memory_equal(client.reply.bytes, "\0\0middle\0\0", 10);
    assert_done(read_at(&client, node, 16 * MEGABYTE - 2, 10));
    assert_int_equal(client.size, 2);
}

static void a_forgotten_id_is_found_in_the_tree(unused_state)
{
    pin_after("mkdir -p a/b; printf text >a/b/file");
    scoped_client struct client client = {0};
    client_start(&client, PINNED);
    uint64_t file = client_find(&client, "a/b/file");
    const struct fuse_entry_out first = client.reply.entry;
    scratch_shell("rm -r host/a journal");

    client_start(&client, PINNED);
    assert_done(client_lookup(&client, file, "."));
    assert_memory_equal(&client.reply.entry, &first, sizeof first);
    assert_done(client_read(&client, file));
    assert_string_equal(client.reply.bytes, "text");
    assert_int_equal(client_lookup(&client, file ^ 1, "."), ESTALE);
    client_start(&client, CONFIG(PINNED_SHARE(.rules.deny = TEXTS("b"))));
    assert_int_equal(client_lookup(&client, file, "."), ESTALE);
}

static void what_is_read_through_is_the_hosts(unused_state)
{
    pin_after("echo build/ >.gitignore; mkdir build; printf old >build/file; truncate -s 65M huge");
    scratch_shell("cd host; printf newer | tee build/file build/added >huge");
    scoped_client struct client client = {0};
    client_start(&client, PINNED);
    assert_holds(&client, "build/file", "newer");
    assert_holds(&client, "huge", "newer");
    assert_true(client_lists(&client, client_find(&client, "build"), "added"));

    uint64_t added = client_find(&client, "build/added");
    client_start(&client, PINNED);
    assert_done(client_lookup(&client, added, "."));
    scratch_shell("rm -r host/build host/huge");
    client_start(&client, PINNED);
    assert_int_equal(client_find(&client, "build"), 0);
    assert_false(client_lists(&client, client.root, "huge"));
}

static void a_session_carries_on_without_its_project(unused_state)
{
    pin_after("echo build/ >.gitignore; mkdir build; printf text | tee build/file >file");
    scoped_client struct client client = {0};
    client_start(&client, PINNED);
    uint64_t pinned = client_find(&client, "file"), through = client_find(&client, "build/file");
    scratch_shell("rm -r host");

    client_save_and_load(&client, WITHOUT_PROJECT);
    assert_done(client_read(&client, pinned));
    assert_string_equal(client.reply.bytes, "text");
    assert_int_equal(client_read(&client, through), ESTALE);
    assert_int_equal(client_find(&client, "build"), 0);
    assert_false(client_lists(&client, client.root, "build"));
    assert_true(client_lists(&client, client.root, "file"));
}

static void a_newer_tree_is_taken_up_when_the_old_one_has_gone(unused_state)
{
    pin_after("mkdir d; printf old >d/file");
    scoped_client struct client client = {0};
    client_start(&client, PINNED);
    scratch_shell("rm pinned/*");
    pin_after("printf added >d/added");
    assert_holds(&client, "d/added", "added");
    assert_holds(&client, "d/file", "old");
}

static void a_failed_pin_and_a_lost_pack_are_errors(unused_state)
{
    pin_after("printf text >file");
    scoped_client struct client client = {0};
    scratch_shell("truncate -s 0 pinned/pack.*");
    client_start(&client, PINNED);
    assert_int_equal(client_lookup(&client, client.root, "file"), EIO);
    host_write("pinned/base", "");
    client_start(&client, PINNED);
    assert_int_equal(client_lookup(&client, client.root, "file"), EIO);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(nothing_that_the_host_does_shows),
        scratch_test(a_long_listing_comes_in_pages),
        scratch_test(reads_and_seeks_stay_within_the_file),
        scratch_test(holes_stay_holes),
        scratch_test(a_forgotten_id_is_found_in_the_tree),
        scratch_test(what_is_read_through_is_the_hosts),
        scratch_test(a_session_carries_on_without_its_project),
        scratch_test(a_newer_tree_is_taken_up_when_the_old_one_has_gone),
        scratch_test(a_failed_pin_and_a_lost_pack_are_errors),
    };
    umask(022);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
