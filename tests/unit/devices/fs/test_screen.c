/* Credentials in a share, against a guest that makes its own requests. */
#include "tests/unit/devices/fs/client.h"

#define REMOTE "[remote \"a\"]\n\turl = https://me:dummy@a.test/b\n"

static void expect_read(struct client *client, const char *path, const char *text)
{
    uint64_t node = client_find(client, path);
    assert_done(client_open(client, node, O_RDONLY));
    assert_done(client_read(client, node));
    assert_string_equal(client->reply.bytes, text);
}

static void a_credential_cannot_be_seen_replaced_or_moved(unused_state)
{
    scoped_client struct client client = {0};
    scratch_shell("mkdir -p host/a/b host/c host/vendor; cd host; echo A=1 | tee .env a/b/.netrc;"
                  "ln .env c/alias; echo A=1 >values; ln -s ./values .env.local; touch plain");
    client_start(&client, CONFIG(SHARE()));
    uint64_t root = client.root;
    assert_false(client_lists(&client, root, ".env"));
    assert_int_equal(client_lookup(&client, root, ".env"), ENOENT);
    assert_int_equal(client_lookup(&client, root, "values"), ENOENT);
    assert_int_equal(client_lookup(&client, client_find(&client, "c"), "alias"), ENOENT);
    assert_int_equal(client_create(&client, root, ".env"), EACCES);
    assert_int_equal(client_symlink(&client, root, ".env", "plain"), EACCES);
    assert_int_equal(client_unlink(&client, root, ".env"), EACCES);
    assert_int_equal(client_rename(&client, root, ".env", root, "x", 0), EACCES);
    assert_int_equal(client_rename(&client, root, "plain", root, ".env", 0), EACCES);
    assert_int_equal(client_rename(&client, root, "plain", root, ".env", RENAME_EXCHANGE), EACCES);
    assert_int_equal(client_rename(&client, root, "a", root, "x", 0), EACCES);
    assert_int_equal(client_rename(&client, root, "c", client_find(&client, "vendor"), "c", 0),
                     EACCES);
    host_expect("host/.env", "A=1\n");

    client_start(&client, CONFIG(SHARE(.reveal = TEXTS("/.env"))));
    expect_read(&client, ".env", "A=1\n");
    assert_int_equal(client_lookup(&client, client_find(&client, "a/b"), ".netrc"), ENOENT);
}

static void an_open_file_is_withdrawn_once_it_holds_a_token(unused_state)
{
    scoped_client struct client client = {0};
    host_write("host/.npmrc", "color=false\n");
    client_start(&client, CONFIG(SHARE()));
    uint64_t node = client_find(&client, ".npmrc");
    assert_done(client_open(&client, node, O_RDWR));
    host_write("host/.npmrc", "_authToken=dummy\n");
    assert_int_equal(client_read(&client, node), ESTALE);
    assert_int_equal(client_write(&client, node, "x"), ESTALE);
    assert_int_equal(client_chmod(&client, node, 0600), ESTALE);
    assert_int_equal(client_link(&client, node, client.root, "x"), EPERM);
}

static void what_the_guest_wrote_is_its_own_until_the_host_changes_it(unused_state)
{
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE()));
    uint64_t root = client.root;
    assert_done(client_create(&client, root, ".env"));
    assert_done(client_write(&client, client.reply.entry.nodeid, "A=1"));
    assert_done(client_mkdir(&client, root, "cloud"));
    assert_done(client_create(&client, client.reply.entry.nodeid, "config"));
    assert_done(client_write(&client, client.reply.entry.nodeid, "users:"));
    assert_done(client_rename(&client, root, "cloud", root, ".kube", 0));
    assert_done(client_rename(&client, root, ".env", root, ".env.local", 0));

    client_save_and_load(&client, CONFIG(SHARE()));
    expect_read(&client, ".env.local", "A=1");
    expect_read(&client, ".kube/config", "users:");

    client_save_and_load(&client, CONFIG(SHARE(), .claims_path = "claims"));
    client_start(&client, CONFIG(SHARE(), .claims_path = "claims"));
    expect_read(&client, ".env.local", "A=1");
    host_write("host/.env.local", "A=dummy");
    assert_int_equal(client_lookup(&client, root, ".env.local"), ENOENT);
}

static void nothing_can_be_prepared_that_would_show_a_later_secret(unused_state)
{
    scoped_client struct client client = {0};
    scratch_shell("mkdir -p host/node_modules; cd host; touch .npmrc plain; echo A=1 >private;"
                  "ln -s private .env");
    client_start(&client, CONFIG(SHARE()));
    uint64_t root = client.root, packages = client_find(&client, "node_modules");
    assert_int_equal(client_link(&client, client_find(&client, ".npmrc"), packages, "x"), EPERM);
    assert_done(client_link(&client, client_find(&client, "plain"), packages, "x"));
    assert_int_equal(client_rename(&client, root, "plain", root, ".env.local", 0), EPERM);
    assert_int_equal(client_lookup(&client, root, "private"), ENOENT);
    assert_int_equal(client_unlink(&client, root, ".env"), EACCES);
    assert_int_equal(client_rename(&client, root, ".env", root, "x", 0), EACCES);
}

static void an_index_counts_only_for_the_contents_that_it_names(unused_state)
{
    scoped_client struct client client = {0};
    scratch_shell("mkdir -p host/inner; cd host/inner; git init -q; echo A=1 | tee .env a.env;"
                  "git add .; echo A=2 >a.env");
    client_start(&client, CONFIG(SHARE()));
    expect_read(&client, "inner/.env", "A=1\n");
    assert_int_equal(client_lookup(&client, client_find(&client, "inner"), "a.env"), EACCES);

    client_start(&client, CONFIG(SHARE(.tracked = TEXTS("inner/a.env"))));
    expect_read(&client, "inner/a.env", "A=2\n");
}

static void no_request_lays_a_token_of_gits_bare(unused_state)
{
    scoped_client struct client client = {0};
    host_write("host/.git/config", REMOTE "[include]\n\tpath = ../mine\n");
    host_write("host/mine", "token = dummy");
    host_write("host/.git/logs/HEAD", "pull https://dummy@a\n");
    client_start(&client, CONFIG(SHARE()));
    uint64_t root = client.root, git = client_find(&client, ".git");
    uint64_t logs = client_find(&client, ".git/logs"), log = client_find(&client, ".git/logs/HEAD");
    uint64_t config = client_find(&client, ".git/config");
    expect_read(&client, "mine", "             ");
    expect_read(&client, ".git/logs/HEAD", "pull https://a      \n");
    assert_done(client_open(&client, config, O_RDONLY));
    assert_done(client_read(&client, config));
    assert_null(strstr(client.reply.bytes, "dummy"));

    assert_int_equal(client_open(&client, config, O_WRONLY | O_TRUNC), EACCES);
    assert_done(client_create(&client, git, "config.lock"));
    uint64_t own = client.reply.entry.nodeid;
    assert_int_equal(client_send(&client, FUSE_COPY_FILE_RANGE, config, fuse_copy_file_range_in,
                                 .fh_in = config, .nodeid_out = own, .fh_out = own, .len = 99),
                     EOPNOTSUPP);
    assert_int_equal(client_rename(&client, git, "config.lock", git, "config", 0), EACCES);
    assert_int_equal(client_link(&client, config, root, "x"), EACCES);
    assert_int_equal(client_rename(&client, root, ".git", root, "x", 0), EACCES);

    assert_int_equal(client_rename(&client, logs, "HEAD", root, "x", 0), EACCES);
    assert_int_equal(client_write(&client, log, "0123456789abc"), EACCES);
    assert_int_equal(
        client_send(&client, FUSE_SETATTR, log, fuse_setattr_in, .valid = FATTR_SIZE, .size = 18),
        EACCES);
    assert_done(client_open(&client, log, O_WRONLY | O_APPEND));
    assert_done(client_unlink(&client, logs, "HEAD"));
    assert_int_equal(client_read(&client, log), ESTALE);
    client_save_and_load(&client, CONFIG(SHARE()));
    assert_int_equal(client_read(&client, log), ESTALE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_credential_cannot_be_seen_replaced_or_moved),
        scratch_test(an_open_file_is_withdrawn_once_it_holds_a_token),
        scratch_test(what_the_guest_wrote_is_its_own_until_the_host_changes_it),
        scratch_test(nothing_can_be_prepared_that_would_show_a_later_secret),
        scratch_test(an_index_counts_only_for_the_contents_that_it_names),
        scratch_test(no_request_lays_a_token_of_gits_bare),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
