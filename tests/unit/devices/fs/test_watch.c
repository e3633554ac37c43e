/* What the server tells its listener: host edits, and repositories that the guest makes. */
#include "tests/unit/devices/fs/client.h"

static void ignore_edits(void *context)
{
    (void)context;
}

static void remember(void *context, const char *share, const char *path)
{
    (void)share;
    if (!text_list_contains(context, path))
        text_list_add(context, path);
}

static void expect_texts(struct text_list *list, struct text_list expected)
{
    assert_int_equal(list->count, expected.count);
    for (size_t i = 0; i < list->count; i++)
        assert_string_equal(list->items[i], expected.items[i]);
    text_list_clear(list);
}

/* Returns the one displaced node, or 0. */
static uint64_t expect_edits(struct client *client, struct text_list expected)
{
    struct fs_edits edits = {0};
    fs_server_notice_edits(client->server);
    assert_false(fs_server_take_edits(client->server, &edits));
    expect_texts(&edits.paths, expected);
    assert_in_range(edits.displaced_count, 0, 1);
    return edits.displaced[0];
}

static void only_the_hosts_edits_of_visible_files_are_reported(unused_state)
{
    host_write("host/known/file", "");
    host_write("host/unknown/file", "");
    const struct fs_server_config *config =
        CONFIG(SHARE(.rules.deny = TEXTS("secret")), .listener.edited = ignore_edits);
    scoped_client struct client client = {0};
    client_start(&client, config);
    uint64_t file = client_find(&client, "known/file");

    host_write("host/known/file", "one");
    host_write("host/unknown/file", "one");
    host_write("host/secret", "one");
    assert_done(client_create(&client, client.root, "own"));
    assert_done(client_write(&client, client.reply.entry.nodeid, "text"));
    assert_done(client_rename(&client, client.root, "own", client.root, "moved", 0));
    assert_done(client_unlink(&client, client.root, "moved"));
    host_write("host/known/file", "two");
    assert_int_equal(expect_edits(&client, TEXTS("share/known/file")), 0);

    client_save_and_load(&client, config);
    assert_done(rename("host/unknown/file", "host/known/file"));
    assert_int_equal(expect_edits(&client, TEXTS("share/known/file")), file);
    assert_done(unlink("host/known/file"));
    assert_int_equal(expect_edits(&client, TEXTS("share/known")), file);
}

static void a_flood_of_edits_comes_in_bounded_batches_and_keeps_the_latest(unused_state)
{
    host_write("host/file", "");
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE(), .listener.edited = ignore_edits));
    for (int i = 0; i < 9000; i++) {
        scoped_free char *path = text_format("host/%064d", i);
        assert_done(link("host/file", path));
        fs_server_notice_edits(client.server);
    }
    size_t total = 0;
    for (bool more = true; more;) {
        struct fs_edits edits = {0};
        more = fs_server_take_edits(client.server, &edits);
        assert_in_range(edits.paths.count, 1, FS_EDIT_TEXT_LIMIT / 64);
        assert_true(more || strstr(edits.paths.items[edits.paths.count - 1], "8999"));
        total += edits.paths.count;
        text_list_clear(&edits.paths);
    }
    assert_int_equal(total, 8192);
}

static void new_repositories_are_reported_and_followed(unused_state)
{
    host_write("host/.git/config", "");
    host_write("host/a/b/file", "");
    host_write("host/old/.git/config", "");
    scoped_text_list struct text_list found = {0};
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE(.rules.protect = TEXTS("/.git/config")),
                                 .listener = {.repository = remember, .context = &found}));
    assert_done(client_chmod(&client, client_find(&client, ".git"), 0700));
    assert_done(client_create(&client, client_find(&client, "old/.git"), "HEAD"));
    assert_int_equal(found.count, 0);

    assert_done(client_mkdir(&client, client_find(&client, "a/b"), ".git"));
    assert_done(client_rename(&client, client.root, "a", client.root, "c", 0));
    assert_done(client_create(&client, client.root, "HEAD"));
    assert_done(client_open(&client, client_find(&client, "old/.git/config"), O_WRONLY));
    expect_texts(&found, TEXTS("a/b", "c/b", "", "old"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(only_the_hosts_edits_of_visible_files_are_reported),
        scratch_test(a_flood_of_edits_comes_in_bounded_batches_and_keeps_the_latest),
        scratch_test(new_repositories_are_reported_and_followed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
