/* The bound on what the guest writes to shares. */
#include "tests/unit/devices/fs/client.h"

enum {
    BLOCK = 4096
};

static void count_note(void *context, const char *message)
{
    assert_non_null(strstr(message, "limit"));
    ++*(int *)context;
}

static int write_byte(struct client *client, uint64_t file, uint64_t offset)
{
    const struct fuse_write_in in = {.fh = file, .offset = offset, .size = 1};
    return client_call(client, FUSE_WRITE, file, &in, sizeof in, "x", NULL);
}

static void every_way_to_fill_the_disk_is_counted(unused_state)
{
    int notes = 0;
    host_write("host/old", "text");
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE(), .write_limit = 4 * BLOCK,
                                 .listener = {.note = count_note, .context = &notes}));
    assert_done(client_create(&client, client.root, "new"));
    uint64_t file = client.reply.entry.nodeid;
    for (uint64_t offset = 0; offset < 10; offset++)
        assert_done(write_byte(&client, file, offset));
    assert_int_equal(client_send(&client, FUSE_FALLOCATE, file, fuse_fallocate_in, .fh = file,
                                 .length = 100 * BLOCK),
                     EDQUOT);
    assert_done(client_send(&client, FUSE_COPY_FILE_RANGE, file, fuse_copy_file_range_in,
                            .fh_in = file, .nodeid_out = file, .fh_out = file, .off_out = BLOCK,
                            .len = 1 << 30));
    assert_done(write_byte(&client, file, 9 * BLOCK));

    assert_int_equal(write_byte(&client, file, 20 * BLOCK), EDQUOT);
    assert_int_equal(client_mkdir(&client, client.root, "directory"), EDQUOT);
    assert_int_equal(client_symlink(&client, client.root, "link", "old"), EDQUOT);
    assert_done(client_unlink(&client, client.root, "old"));
    assert_int_equal(notes, 1);
}

static void an_append_pays_for_where_it_lands(unused_state)
{
    char block[BLOCK + 1] = "";
    memset(block, 'x', BLOCK);
    host_write("host/file", "");
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE(), .write_limit = 2 * BLOCK));
    uint64_t file = client_find(&client, "file");
    assert_done(client_open(&client, file, O_WRONLY | O_APPEND));
    struct fuse_write_in in = {.fh = file, .size = BLOCK / 2, .flags = O_APPEND};
    for (int count = 0; count < 4; count++)
        assert_done(client_call(&client, FUSE_WRITE, file, &in, sizeof in, block, NULL));
    assert_int_equal(client_call(&client, FUSE_WRITE, file, &in, sizeof in, block, NULL), EDQUOT);
}

static void a_name_pays_for_each_directory_that_it_enters(unused_state)
{
    host_write("host/file", "");
    host_write("host/directory/old", "");
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE(), .write_limit = BLOCK));
    uint64_t directory = client_find(&client, "directory");
    assert_done(client_rename(&client, client.root, "file", directory, "file", 0));
    assert_int_equal(client_rename(&client, directory, "file", client.root, "file", 0), EDQUOT);
    assert_done(client_rename(&client, directory, "file", directory, "new", 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(every_way_to_fill_the_disk_is_counted),
        scratch_test(an_append_pays_for_where_it_lands),
        scratch_test(a_name_pays_for_each_directory_that_it_enters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
