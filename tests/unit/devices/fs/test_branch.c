/* Branch shares, and their baseline. */
#include "tests/unit/devices/fs/client.h"
#include "vmm/shared/paths/baseline.h"

#define BRANCH CONFIG(SHARE(.mode = FS_SHARE_BRANCH, .baseline_path = "journal"))

enum {
    NOT_RECORDED = -1
};

static int change_of(const char *path)
{
    struct error error;
    scoped(baseline_cleanup) struct baseline *baseline = baseline_load("journal", &error);
    assert_succeeds(baseline);
    const struct baseline_record *then = baseline_find(baseline, path);
    if (!then)
        return NOT_RECORDED;
    scoped_fd int root = open("host", O_PATH | O_CLOEXEC);
    struct baseline_record now;
    assert_succeeds(baseline_observe(root, path, &now, &error));
    return (int)baseline_compare(then, &now);
}

static void set_old_times(const char *path)
{
    assert_done(utimensat(AT_FDCWD, path, (struct timespec[]){{1, 0}, {1, 0}}, 0));
}

static void node_ids_outlive_the_server(unused_state)
{
    host_write("host/directory/file", "text");
    set_old_times("host/directory/file");
    scoped_client struct client client = {0};
    client_start(&client, BRANCH);
    uint64_t directory = client_find(&client, "directory");
    uint64_t file = client_find(&client, "directory/file");
    struct fuse_entry_out first = client.reply.entry;

    assert_done(client_send(&client, FUSE_FORGET, file, fuse_forget_in, .nlookup = 1));
    assert_done(client_lookup(&client, file, "."));
    assert_memory_equal(&client.reply.entry, &first, sizeof first);
    const struct fs_server_config *configs[] = {
        BRANCH, CONFIG(SHARE(.mode = FS_SHARE_BRANCH, .pinned_path = "pinned"))};
    for (size_t i = 0; i < ARRAY_LENGTH(configs); i++) {
        if (configs[i]->shares->pinned_path)
            host_pin();
        client_start(&client, configs[i]);
        assert_done(client_lookup(&client, file, "."));
        first.attr.blocks = client.reply.entry.attr.blocks; /* a pinned file has none of its own */
        assert_memory_equal(&client.reply.entry, &first, sizeof first);
        assert_done(client_lookup(&client, file, "/"));
        assert_memory_equal(&client.reply.entry, &first, sizeof first);
        assert_done(client_lookup(&client, directory, ".."));
        assert_int_equal(client.reply.entry.nodeid, client.root);
    }
    client_start(&client, CONFIG(SHARE(.mode = FS_SHARE_BRANCH, .baseline_path = "journal",
                                       .rules.deny = TEXTS("file"))));
    assert_int_equal(client_lookup(&client, file, "."), ESTALE);
}

static void a_changed_file_is_stale_until_looked_up(unused_state)
{
    host_write("host/file", "old");
    scoped_client struct client client = {0};
    client_start(&client, BRANCH);
    uint64_t file = client_find(&client, "file");
    uint64_t generation = client.reply.entry.generation;
    assert_done(client_read(&client, file));
    host_write("host/file", "newer");
    assert_int_equal(client_read(&client, file), ESTALE);
    client_save_and_load(&client, BRANCH);
    assert_int_equal(client_read(&client, file), ESTALE);
    assert_done(client_read(&client, client_find(&client, "file")));
    assert_int_equal(client_read(&client, file), ESTALE);

    client_start(&client, BRANCH);
    assert_int_equal(client_read(&client, file), ESTALE);
    assert_int_equal(client_find(&client, "file"), file);
    assert_int_not_equal(client.reply.entry.generation, generation);
    assert_done(client_read(&client, file));
    assert_string_equal(client.reply.bytes, "newer");
}

static void host_files_cannot_pose_as_overlay_markers(unused_state)
{
    host_write("host/directory/file", "text");
    /* Anyone may make this one device. */
    assert_done(mknod("host/whiteout", S_IFCHR | 0600, 0));
    struct fs_share shares[] = {*SHARE(.mode = FS_SHARE_BRANCH),
                                {.name = "live", .host_path = "host"}};
    scoped_client struct client client = {0};
    client_start(&client, &(struct fs_server_config){.shares = shares, .share_count = 2});
    assert_int_equal(client_find(&client, "whiteout"), 0);
    assert_false(client_lists(&client, client.root, "whiteout"));
    struct fuse_getxattr_in in = {.size = 99};
    assert_int_equal(client_call(&client, FUSE_GETXATTR, client_find(&client, "directory"), &in,
                                 sizeof in, "user.overlay.opaque", NULL),
                     ENODATA);
}

static void the_baseline_shows_what_moved(unused_state)
{
    host_write("host/listed/same", "text");
    host_write("host/listed/edited", "text");
    host_write("host/listed/removed", "text");
    host_write("host/unseen", "text");
    set_old_times("host/listed");
    scoped_client struct client client = {0};
    client_start(&client, BRANCH);
    assert_true(client_lists(&client, client_find(&client, "listed"), "same"));
    assert_int_equal(client_find(&client, "added"), 0);
    assert_int_equal(change_of(""), BASELINE_UNCHANGED);

    host_write("host/listed/edited", "longer");
    host_write("host/added", "text");
    assert_done(unlink("host/listed/removed"));
    client_start(&client, BRANCH);
    client_find(&client, "listed/edited");
    client_find(&client, "added");
    assert_int_equal(change_of("listed/same"), BASELINE_UNCHANGED);
    assert_int_equal(change_of("listed/edited"), BASELINE_MODIFIED);
    assert_int_equal(change_of("listed/removed"), BASELINE_REMOVED);
    assert_int_equal(change_of("listed"), BASELINE_ENTRIES);
    assert_int_equal(change_of("added"), BASELINE_ADDED);
    assert_int_equal(change_of("unseen"), NOT_RECORDED);

    struct error error;
    scoped_fd int root = open("host", O_PATH | O_CLOEXEC);
    assert_succeeds(baseline_record_again("journal", root, "listed/edited", &error));
    client_find(&client, "unseen");
    assert_int_equal(change_of("listed/edited"), BASELINE_UNCHANGED);
    assert_int_equal(change_of("unseen"), BASELINE_UNCHANGED);
}

static void a_torn_journal_loses_only_its_tail(unused_state)
{
    host_write("host/first", "text");
    host_write("host/second", "text");
    scoped_client struct client client = {0};
    client_start(&client, BRANCH);
    client_find(&client, "first");
    struct stat status;
    assert_done(stat("journal", &status));
    for (off_t size = status.st_size - 1; size >= 0; size--) {
        assert_done(truncate("journal", size));
        assert_int_equal(change_of("first"), NOT_RECORDED);
        client_start(&client, BRANCH);
        client_find(&client, "second");
        assert_int_equal(change_of("second"), BASELINE_UNCHANGED);
    }

    struct error error;
    host_write("journal", "cordon baseline 2\n");
    assert_null(baseline_load("journal", &error));
    assert_null(fs_server_create(BRANCH, &error));
}

static void the_next_entry_never_completes_a_torn_one(unused_state)
{
    struct error error;
    scoped_fd int root = open(".", O_PATH | O_CLOEXEC);
    host_write("host/file", "text");
    /* Enough names for their checksums to end in every byte. */
    for (int i = 0; i < 2000; i++) {
        scoped_free char *name = text_format("torn-%d", i);
        struct stat status;
        assert_succeeds(baseline_record_again("journal", root, name, &error));
        assert_done(stat("journal", &status));
        assert_done(truncate("journal", status.st_size - 1 - i % 2));
        assert_succeeds(baseline_record_again("journal", root, "whole", &error));
        assert_int_equal(change_of("whole"), BASELINE_UNCHANGED);
        assert_done(unlink("journal"));
    }
}

static void a_long_journal_is_read_whole(unused_state)
{
    enum {
        NAME_COUNT = 10000
    };
    scoped_client struct client client = {0};
    for (int server = 0; server < 2; server++) {
        client_start(&client, BRANCH);
        for (int i = 0; i < NAME_COUNT; i++) {
            scoped_free char *name = text_format("missing-%d", i);
            assert_int_equal(client_find(&client, name), 0);
        }
    }
    struct error error;
    size_t count = 0;
    scoped(baseline_cleanup) struct baseline *baseline = baseline_load("journal", &error);
    assert_succeeds(baseline);
    assert_string_equal(baseline_records(baseline, &count)->path, "");
    assert_int_equal(count, NAME_COUNT + 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(node_ids_outlive_the_server),
        scratch_test(a_changed_file_is_stale_until_looked_up),
        scratch_test(host_files_cannot_pose_as_overlay_markers),
        scratch_test(the_baseline_shows_what_moved),
        scratch_test(a_torn_journal_loses_only_its_tail),
        scratch_test(the_next_entry_never_completes_a_torn_one),
        scratch_test(a_long_journal_is_read_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
