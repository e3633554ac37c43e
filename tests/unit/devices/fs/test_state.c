/* Saving a session, and restoring it into a world that has changed. */
#include "tests/unit/devices/fs/client.h"

static uint64_t open_path(struct client *client, const char *path, uint32_t flags)
{
    uint64_t node = client_find(client, path);
    assert_done(client_open(client, node, flags));
    return node;
}

static void open_files_carry_on(unused_state)
{
    host_write("host/directory/file", "text");
    host_write("host/deleted", "gone");
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE()));
    uint64_t file = open_path(&client, "directory/file", O_RDWR);
    uint64_t deleted = open_path(&client, "deleted", O_RDWR);
    assert_done(client_rename(&client, client.root, "directory", client.root, "moved", 0));
    assert_done(client_unlink(&client, client.root, "deleted"));
    for (int i = 0; i < 2; i++)
        client_save_and_load(&client, CONFIG(SHARE()));
    assert_done(client_write(&client, file, "T"));
    host_expect("host/moved/file", "Text");
    assert_done(client_write(&client, deleted, "G"));
    assert_done(client_read(&client, deleted));
    assert_string_equal(client.reply.bytes, "Gone");
}

static void a_replaced_file_is_stale_and_a_grown_one_is_not(unused_state)
{
    host_write("host/replaced", "old");
    host_write("host/grown", "old");
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE()));
    uint64_t replaced = open_path(&client, "replaced", O_RDWR);
    uint64_t grown = open_path(&client, "grown", O_RDWR);
    scoped_writer struct wire_writer saved = {0};
    fs_server_save(client.server, &saved);
    client_stop(&client);
    /* Most filesystems give the new file the old inode number. */
    assert_done(unlink("host/replaced"));
    host_write("host/replaced", "new");
    host_write("host/grown", "older");

    assert_true(client_load(&client, CONFIG(SHARE()), &saved));
    assert_int_equal(client_write(&client, replaced, "x"), ESTALE);
    assert_int_not_equal(open_path(&client, "replaced", O_RDONLY), replaced);
    assert_int_equal(client_read(&client, replaced), ESTALE);
    assert_done(client_read(&client, grown));
    assert_string_equal(client.reply.bytes, "older");
}

static void state_grants_nothing(unused_state)
{
    host_write("host/directory/file", "text");
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE()));
    uint64_t file = open_path(&client, "directory/file", O_RDWR);
    scoped_writer struct wire_writer saved = {0};
    fs_server_save(client.server, &saved);

    assert_true(client_load(&client, CONFIG(SHARE(.mode = FS_SHARE_READ_ONLY)), &saved));
    assert_int_equal(client_write(&client, file, "x"), EROFS);
    assert_true(client_load(&client, CONFIG(SHARE(.rules.protect = TEXTS("file"))), &saved));
    assert_int_equal(client_write(&client, file, "x"), EACCES);
    assert_true(client_load(&client, CONFIG(SHARE(.rules.deny = TEXTS("directory"))), &saved));
    assert_int_equal(client_read(&client, file), EACCES);
    assert_true(
        client_load(&client, CONFIG(SHARE(), .hidden_paths = TEXTS("host/directory")), &saved));
    assert_int_equal(client_read(&client, file), EACCES);
    assert_true(client_load(&client, &(struct fs_server_config){0}, &saved));
    assert_int_equal(client_read(&client, file), ESTALE);
}

static void a_template_gains_shares(unused_state)
{
    host_write("host/file", "text");
    scoped_client struct client client = {0};
    client_start(&client, &(struct fs_server_config){0});
    assert_int_equal(client_lookup(&client, FUSE_ROOT_ID, "share"), ENOENT);
    client_save_and_load(&client, CONFIG(SHARE()));
    assert_done(client_lookup(&client, FUSE_ROOT_ID, "share"));
    assert_true(client_lists(&client, client.reply.entry.nodeid, "file"));
}

static void a_session_without_opens_cannot_gain_a_live_share(unused_state)
{
    host_write("host/file", "text");
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE(.mode = FS_SHARE_BRANCH)));
    assert_int_equal(client_open(&client, client_find(&client, "file"), O_RDONLY), ENOSYS);
    scoped_writer struct wire_writer saved = {0};
    fs_server_save(client.server, &saved);
    assert_false(client_load(&client, CONFIG(SHARE()), &saved));
}

static void corrupt_state_is_refused_or_harmless(unused_state)
{
    host_write("outside", "secret");
    host_write("host/ab/outside", "text");
    host_write("host/deleted", "gone");
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE()));
    uint64_t file = open_path(&client, "ab/outside", O_RDWR);
    uint64_t deleted = open_path(&client, "deleted", O_RDWR);
    assert_done(client_unlink(&client, client.root, "deleted"));
    scoped_writer struct wire_writer saved = {0};
    fs_server_save(client.server, &saved);

    for (size_t size = 0; size < saved.size; size++)
        assert_false(client_load(&client, CONFIG(SHARE()),
                                 &(struct wire_writer){.data = saved.data, .size = size}));
    for (size_t bit = 0; bit < 8 * saved.size; bit++) {
        saved.data[bit / 8] ^= 1 << bit % 8;
        if (client_load(&client, CONFIG(SHARE()), &saved)) {
            if (client_read(&client, file) == 0)
                assert_string_equal(client.reply.bytes, "text");
            client_read(&client, deleted);
            client_save_and_load(&client, CONFIG(SHARE()));
        }
        saved.data[bit / 8] ^= 1 << bit % 8;
    }
    memset(memmem(saved.data, saved.size, "\3\0\0\0ab", 6) + 4, '.', 2);
    assert_false(client_load(&client, CONFIG(SHARE()), &saved));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(open_files_carry_on),
        scratch_test(a_replaced_file_is_stale_and_a_grown_one_is_not),
        scratch_test(state_grants_nothing),
        scratch_test(a_template_gains_shares),
        scratch_test(a_session_without_opens_cannot_gain_a_live_share),
        scratch_test(corrupt_state_is_refused_or_harmless),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
