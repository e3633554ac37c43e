/* The bound on what the guest writes to shares. */
#include "tests/unit/fs/client.h"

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

int main(void)
{
    const struct CMUnitTest tests[] = {scratch_test(every_way_to_fill_the_disk_is_counted)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
