/* Leases on the files of a read-write share, and listing ahead of a walk through a pinned tree. */
#include "tests/unit/devices/fs/client.h"

enum {
    CACHE_MILLISECONDS = 200,
    FILES = 110,
};

static void ignore_errand(void *context, uint32_t milliseconds)
{
    (void)context, (void)milliseconds;
}

static void ignore_note(void *context, const char *message)
{
    (void)context, (void)message;
}

#define WITH_ERRANDS(...)                                                                          \
    CONFIG(SHARE(__VA_ARGS__), .listener = {.errand = ignore_errand, .note = ignore_note},         \
           .live_cache_milliseconds = CACHE_MILLISECONDS)

static void outwait_the_cache(void)
{
    usleep((CACHE_MILLISECONDS + 20) * 1000);
}

/* Returns how many nodes it recalled, one of which must be `node` unless that is 0. */
static size_t run_errand(struct client *client, uint64_t node, bool done)
{
    static struct fs_errand errand;
    assert_true(fs_server_take_errand(client->server, &errand));
    fs_server_end_errand(client->server, done);
    for (size_t index = 0; index < errand.recalled_count; index++)
        node = errand.recalled[index] == node ? 0 : node;
    assert_int_equal(node, 0);
    return errand.recalled_count;
}

static bool is_leased(struct client *client, const char *path)
{
    client_find(client, path);
    assert_int_equal(client->reply.entry.attr_valid > 0, client->reply.entry.entry_valid > 0);
    return client->reply.entry.attr_valid > 0;
}

static uint64_t lease(struct client *client, const char *path)
{
    assert_true(is_leased(client, path));
    return client->reply.entry.nodeid;
}

/* What the guest's kernel asks before it uses a name in the directory. */
static int enter(struct client *client, uint64_t directory)
{
    return client_call(client, FUSE_GETATTR, directory, NULL, 0, NULL, NULL);
}

static void start_untried(struct client *client, const struct fs_server_config *config)
{
    host_write("host/folder/file", "one");
    host_write("host/folder/other", "");
    client_start(client, config);
    outwait_the_cache();
    for (int round = 0; round < FILES; round++)
        assert_false(is_leased(client, "folder/file"));
}

static void start_leasing(struct client *client, const struct fs_server_config *config)
{
    start_untried(client, config);
    assert_int_equal(run_errand(client, 0, true), 0);
}

static void a_guest_that_cannot_expire_files_gets_no_leases(unused_state)
{
    scoped_client struct client client = {0};
    start_untried(&client, WITH_ERRANDS());
    for (int attempt = 0; attempt < 3; attempt++)
        run_errand(&client, 0, false);
    assert_false(is_leased(&client, "folder/file"));
    assert_false(fs_server_take_errand(client.server, &(struct fs_errand){0}));
}

static void only_plain_settled_files_are_leased(unused_state)
{
    host_write("host/.env", "A=1\n");
    host_write("host/linked", "");
    assert_done(link("host/linked", "host/twin"));
    scoped_client struct client client = {0};
    start_leasing(&client, WITH_ERRANDS(.reveal = TEXTS("nothing")));
    assert_true(is_leased(&client, "folder/file"));
    assert_false(is_leased(&client, "folder"));
    client_find(&client, "linked");
    assert_int_equal(client.reply.entry.attr_valid, 0);
    if (client_lookup(&client, client.root, ".env") == 0)
        assert_int_equal(client.reply.entry.attr_valid, 0);
}

static void edit(int manner)
{
    if (manner == 0)
        host_write("host/folder/file", "two");
    else if (manner == 1)
        assert_done(chmod("host/folder/file", 0600));
    else if (manner == 2)
        assert_done(link("host/folder/file", "outside"));
    else
        assert_done(rename("host/folder/file", "moved"));
}

static void a_directory_admits_nobody_until_its_edited_files_are_recalled(unused_state)
{
    for (int manner = 0; manner < 4; manner++) {
        scoped_client struct client client = {0};
        unlink("outside");
        start_leasing(&client, WITH_ERRANDS());
        uint64_t folder = client_find(&client, "folder"), file = lease(&client, "folder/file");
        lease(&client, "folder/other");
        outwait_the_cache();
        assert_done(enter(&client, folder));

        edit(manner);
        outwait_the_cache();
        client_find(&client, "folder");
        assert_int_equal(client.reply.entry.attr_valid + client.reply.entry.attr_valid_nsec, 0);
        assert_int_equal(enter(&client, folder), EINPROGRESS);
        assert_int_equal(run_errand(&client, file, false), 1);
        assert_int_equal(enter(&client, folder), EINPROGRESS);
        assert_int_equal(run_errand(&client, file, true), 1);
        assert_done(enter(&client, folder));
    }
}

static void a_guest_that_keeps_failing_is_let_in_and_asked_again(unused_state)
{
    scoped_client struct client client = {0};
    start_leasing(&client, WITH_ERRANDS());
    uint64_t folder = client_find(&client, "folder"), file = lease(&client, "folder/file");
    edit(0);
    outwait_the_cache();
    for (int attempt = 0; attempt < 3; attempt++) {
        assert_int_equal(enter(&client, folder), EINPROGRESS);
        run_errand(&client, file, false);
    }
    assert_done(enter(&client, folder));
    assert_int_equal(client.reply.attributes.attr_valid_nsec, 0);
    run_errand(&client, file, true);
}

static void a_request_stops_waiting_for_a_file_that_the_guest_forgets(unused_state)
{
    scoped_client struct client client = {0};
    start_leasing(&client, WITH_ERRANDS());
    uint64_t folder = client_find(&client, "folder"), file = lease(&client, "folder/file");
    edit(0);
    outwait_the_cache();
    assert_int_equal(enter(&client, folder), EINPROGRESS);
    uint64_t ended = fs_server_errands_ended(client.server);
    assert_done(client_send(&client, FUSE_FORGET, file, fuse_forget_in, .nlookup = UINT64_MAX));
    assert_false(fs_server_take_errand(client.server, &(struct fs_errand){0}));
    assert_int_not_equal(fs_server_errands_ended(client.server), ended);
    assert_done(enter(&client, folder));
}

static void only_so_many_requests_are_put_off(unused_state)
{
    scoped_client struct client client = {0};
    start_leasing(&client, WITH_ERRANDS());
    uint64_t folder = client_find(&client, "folder");
    lease(&client, "folder/file");
    edit(0);
    outwait_the_cache();
    int put_off = 0;
    while (put_off < 1000 && enter(&client, folder) == EINPROGRESS)
        put_off++;
    assert_in_range(put_off, 1, 511);
}

static void a_file_gets_another_name_only_after_its_recall(unused_state)
{
    scoped_client struct client client = {0};
    start_leasing(&client, WITH_ERRANDS());
    uint64_t folder = client_find(&client, "folder"), file = lease(&client, "folder/file");
    assert_int_equal(client_rename(&client, folder, "file", client.root, "new", 0), EINPROGRESS);
    run_errand(&client, file, true);
    lease(&client, "folder/file");
    assert_int_equal(client_link(&client, file, client.root, "new"), EINPROGRESS);
    run_errand(&client, file, true);
    assert_int_equal(access("host/new", F_OK), -1);

    lease(&client, "folder/file");
    assert_done(link("host/folder/file", "host/new"));
    assert_int_equal(client_lookup(&client, client.root, "new"), EINPROGRESS);
    run_errand(&client, file, true);
    assert_int_equal(client_find(&client, "new"), file);
}

static void a_file_that_stays_open_is_recalled(unused_state)
{
    scoped_client struct client client = {0};
    start_leasing(&client, WITH_ERRANDS());
    uint64_t file = lease(&client, "folder/file"), other = lease(&client, "folder/other");
    assert_done(client_open(&client, file, O_RDONLY));
    assert_done(client_open(&client, other, O_RDONLY));
    assert_done(client_send(&client, FUSE_RELEASE, other, fuse_release_in, .fh = other));
    assert_int_equal(run_errand(&client, file, true), 1);
    assert_false(is_leased(&client, "folder/file"));
}

static void leases_outlive_a_restore_and_meet_its_rules(unused_state)
{
    scoped_client struct client client = {0};
    start_leasing(&client, WITH_ERRANDS());
    uint64_t folder = client_find(&client, "folder"), file = lease(&client, "folder/file");
    uint64_t other = lease(&client, "folder/other");
    client_save_and_load(&client, WITH_ERRANDS());
    assert_done(enter(&client, folder));
    client_save_and_load(&client, WITH_ERRANDS(.rules.deny = TEXTS("other")));
    assert_int_equal(enter(&client, folder), EINPROGRESS);
    assert_int_equal(run_errand(&client, other, true), 1);
    edit(0);
    client_save_and_load(&client, WITH_ERRANDS());
    assert_int_equal(enter(&client, folder), EINPROGRESS);
    assert_int_equal(run_errand(&client, file, true), 1);
}

static void a_rule_reaches_the_files_of_a_directory_that_the_host_moves(unused_state)
{
    scoped_client struct client client = {0};
    start_leasing(&client, WITH_ERRANDS(.rules.deny = TEXTS("/private/file")));
    uint64_t folder = client_find(&client, "folder"), file = lease(&client, "folder/file");
    outwait_the_cache();
    assert_done(enter(&client, folder));
    assert_done(rename("host/folder", "host/private"));
    outwait_the_cache();
    assert_int_equal(client_find(&client, "private"), folder);
    assert_int_equal(enter(&client, folder), EINPROGRESS);
    run_errand(&client, file, true);
}

static void look_up_files(struct client *client, int stride)
{
    for (int number = 0; number < FILES; number += stride) {
        scoped_free char *path = text_format("b/%03d", number);
        client_find(client, path);
    }
}

static void lookups_in_order_have_the_pinned_directories_ahead_listed(unused_state)
{
    for (int number = 0; number < FILES; number++) {
        scoped_free char *path = text_format("host/b/%03d", number);
        host_write(path, "");
    }
    host_write("host/a/file", "");
    host_write("host/c/d/file", "");
    host_write("host/denied/file", "");
    host_write("host/listed/file", "");
    host_pin();
    scoped_client struct client client = {0};
    client_start(&client, WITH_ERRANDS(.mode = FS_SHARE_BRANCH, .pinned_path = "pinned",
                                       .rules.deny = TEXTS("denied")));
    assert_true(client_lists(&client, client_find(&client, "listed"), "file"));
    static struct fs_errand errand;
    look_up_files(&client, 2);
    assert_false(fs_server_take_errand(client.server, &errand));

    look_up_files(&client, 1);
    assert_true(fs_server_take_errand(client.server, &errand));
    struct text_list expected = TEXTS("share/b", "share/c", "share/c/d", "share/", "share/a");
    assert_int_equal(errand.directories.count, expected.count);
    for (size_t index = 0; index < expected.count; index++)
        assert_string_equal(errand.directories.items[index], expected.items[index]);
    text_list_clear(&errand.directories);
    fs_server_end_errand(client.server, true);
    look_up_files(&client, 1);
    assert_false(fs_server_take_errand(client.server, &errand));
}

static void the_search_for_directories_to_list_gives_up(unused_state)
{
    for (int number = 0; number < FILES; number++) {
        scoped_free char *path = text_format("host/b/%03d", number);
        host_write(path, "");
    }
    host_write("host/c/file", "");
    for (int number = 0; number < 4000; number++) {
        scoped_free char *path = text_format("host/c-%04d", number);
        assert_int_equal(mkdir(path, 0755), 0);
    }
    host_write("host/d/file", "");
    host_pin();
    scoped_client struct client client = {0};
    client_start(&client, WITH_ERRANDS(.mode = FS_SHARE_BRANCH, .pinned_path = "pinned"));
    look_up_files(&client, 1);
    static struct fs_errand errand;
    assert_true(fs_server_take_errand(client.server, &errand));
    assert_int_equal(errand.directories.count, 2);
    assert_string_equal(errand.directories.items[1], "share/c");
    text_list_clear(&errand.directories);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_guest_that_cannot_expire_files_gets_no_leases),
        scratch_test(only_plain_settled_files_are_leased),
        scratch_test(a_directory_admits_nobody_until_its_edited_files_are_recalled),
        scratch_test(a_guest_that_keeps_failing_is_let_in_and_asked_again),
        scratch_test(a_request_stops_waiting_for_a_file_that_the_guest_forgets),
        scratch_test(only_so_many_requests_are_put_off),
        scratch_test(a_file_gets_another_name_only_after_its_recall),
        scratch_test(a_file_that_stays_open_is_recalled),
        scratch_test(leases_outlive_a_restore_and_meet_its_rules),
        scratch_test(a_rule_reaches_the_files_of_a_directory_that_the_host_moves),
        scratch_test(lookups_in_order_have_the_pinned_directories_ahead_listed),
        scratch_test(the_search_for_directories_to_list_gives_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
