/* The matcher, and the ways round a rule that the server must close. */
#include "tests/unit/devices/fs/client.h"

static bool matches(const char *pattern, const char *path)
{
    struct error error;
    scoped(path_rules_cleanup) struct path_rules *rules =
        path_rules_create(&(struct path_rule_lists){.deny = TEXTS(pattern)}, &error);
    assert_succeeds(rules);
    return path_rules_match(rules, PATH_RULE_DENY, path) != NULL;
}

static void patterns_match_as_in_gitignore(unused_state)
{
    const struct {
        const char *pattern, *match, *other;
    } cases[] = {
        {".env", "a/b/.env", "a/x.env"},
        {"*.pem", "a/.k.pem/inside", "a.pem2"},
        {"/top", "top/below", "a/top"},
        {"./top", "top", "a/top"},
        {"keys/", "a/keys/id", "a/keys2"},
        {"a/b", "a/b/c", "x/a/b"},
        {"a/*/c", "a/b/c", "a/b/b/c"},
        {"a/**/c", "a/c", "c"},
        {"a/**/c", "a/x/y/c", "a/x/y"},
        {"**/a/b", "x/a/a/b", "a/x/b"},
        {"a/**", "a/b", "a"},
        {"[a-c]?", "bz", "dz"},
        {"\\!x\\*", "!x*", "!xy"},
        {"*", "\xff\n", ""},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        if (!matches(cases[i].pattern, cases[i].match) || matches(cases[i].pattern, cases[i].other))
            fail_msg("pattern %s", cases[i].pattern);
    }
}

static void malformed_patterns_are_refused(unused_state)
{
    const char *patterns[] = {"", "/", ".", "../x", "!x", "a[b", "a\\/b"};
    for (size_t i = 0; i < ARRAY_LENGTH(patterns); i++) {
        struct error error;
        struct path_rule_lists lists = {.protect = TEXTS(patterns[i])};
        assert_null(path_rules_create(&lists, &error));
        assert_non_null(strstr(error.message, "bad path pattern"));
    }
}

static void remember_denial(void *context, const char *share, const char *path, const char *rule)
{
    scoped_free char *text = text_format("%s %s %s", share, path, rule);
    text_list_add(context, text);
}

static void denied_files_are_out_of_reach(unused_state)
{
    host_write("host/config/secret", "hidden");
    host_write("host/plain/file", "text");
    host_write("host/decoy/secret", "text");
    assert_done(link("host/config/secret", "host/plain/alias"));
    scoped_text_list struct text_list denials = {0};
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE(.rules.deny = TEXTS("config/secret", ".env"),
                                       .rules.unprotect = TEXTS("*")),
                                 .listener = {.denied = remember_denial, .context = &denials}));
    uint64_t root = client.root;
    uint64_t config = client_find(&client, "config");
    uint64_t plain = client_find(&client, "plain");
    assert_false(client_lists(&client, config, "secret"));
    assert_false(client_lists(&client, plain, "alias"));
    assert_true(client_lists(&client, plain, "file"));
    assert_int_equal(denials.count, 0);

    assert_int_equal(client_lookup(&client, config, "secret"), EACCES);
    assert_string_equal(denials.items[0], "share config/secret config/secret");
    assert_int_equal(client_lookup(&client, plain, "alias"), EACCES);
    assert_int_equal(client_create(&client, plain, ".env"), EACCES);
    assert_int_equal(client_unlink(&client, config, "secret"), EACCES);
    assert_int_equal(client_rename(&client, config, "secret", root, "out", 0), EACCES);
    assert_int_equal(client_rename(&client, plain, "alias", root, "out", 0), EACCES);
    assert_int_equal(client_rename(&client, plain, "file", config, "secret", 0), EACCES);
    assert_int_equal(client_rename(&client, root, "config", root, "out", 0), EACCES);
    assert_int_equal(client_rename(&client, root, "decoy", root, "config", RENAME_EXCHANGE),
                     EACCES);
    assert_done(client_rename(&client, root, "decoy", root, "moved", 0));
    host_expect("host/config/secret", "hidden");
}

static void links_made_later_are_denied_too(unused_state)
{
    host_write("host/.env", "hidden");
    host_write("host/first", "text");
    assert_done(link("host/first", "host/second"));
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE(.rules.deny = TEXTS(".env"))));
    assert_done(client_lookup(&client, client.root, "second"));
    assert_done(link("host/.env", "host/alias"));
    assert_int_equal(client_lookup(&client, client.root, "alias"), EACCES);
}

static void protected_files_cannot_change(unused_state)
{
    host_write("host/sub/policy", "rules");
    host_write("host/free/policy", "rules");
    host_write("host/file", "text");
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE(.rules.protect = TEXTS("policy"),
                                       .rules.unprotect = TEXTS("/free"))));
    uint64_t root = client.root;
    uint64_t sub = client_find(&client, "sub");
    uint64_t policy = client_find(&client, "sub/policy");
    assert_done(client_open(&client, policy, O_RDONLY));
    assert_int_equal(client_write(&client, policy, "x"), EACCES);
    assert_int_equal(client_open(&client, policy, O_RDONLY | O_TRUNC), EACCES);
    assert_int_equal(client_chmod(&client, policy, 0777), EACCES);
    assert_int_equal(client_link(&client, policy, root, "alias"), EACCES);
    assert_int_equal(client_unlink(&client, sub, "policy"), EACCES);
    assert_int_equal(client_create(&client, root, "policy"), EACCES);
    assert_int_equal(client_mkdir(&client, root, "policy"), EACCES);
    assert_int_equal(client_rename(&client, root, "file", sub, "policy", 0), EACCES);
    assert_int_equal(client_rename(&client, root, "sub", root, "moved", 0), EACCES);
    assert_int_equal(client_rename(&client, root, "free", root, "moved", 0), EACCES);
    assert_done(client_open(&client, client_find(&client, "free/policy"), O_RDWR));
    assert_done(client_symlink(&client, root, "link", "sub"));
    host_expect("host/sub/policy", "rules");
}

static void another_name_does_not_unprotect(unused_state)
{
    host_write("host/policy", "rules");
    assert_done(link("host/policy", "host/alias"));
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE(.rules.protect = TEXTS("policy"))));
    uint64_t alias = client_find(&client, "alias");
    assert_int_equal(client_open(&client, alias, O_RDWR), EACCES);
    assert_done(client_open(&client, alias, O_RDONLY));
    assert_done(client_unlink(&client, client.root, "alias"));
    assert_int_equal(client_write(&client, alias, "x"), EACCES);
    assert_int_equal(client_chmod(&client, alias, 0777), EACCES);
    host_expect("host/policy", "rules");
}

static void a_protected_path_cannot_be_planted(unused_state)
{
    host_write("host/staged/hooks/run", "code");
    host_write("host/linked/file", "text");
    assert_done(symlink("../staged/hooks", "host/linked/hooks"));
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE(.rules.protect = TEXTS(".git/hooks/run"))));
    uint64_t root = client.root;
    assert_int_equal(client_rename(&client, root, "staged", root, ".git", 0), EACCES);
    assert_int_equal(client_rename(&client, root, "linked", root, ".git", 0), EACCES);
    assert_int_equal(client_symlink(&client, root, ".git", "staged"), EACCES);
    assert_done(client_symlink(&client, root, "link", "staged"));
    assert_int_equal(client_link(&client, client.reply.entry.nodeid, root, ".git"), EACCES);
    assert_int_equal(client_rename(&client, root, "link", root, ".git", 0), EACCES);
    assert_done(client_mkdir(&client, root, ".git"));
}

static void hidden_directories_stay_hidden_and_in_place(unused_state)
{
    host_write("host/build/state/key", "hidden");
    struct text_list hidden = TEXTS("host/build/state", "missing");
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE(), .hidden_paths = hidden));
    uint64_t build = client_find(&client, "build");
    assert_false(client_lists(&client, build, "state"));
    assert_int_equal(client_lookup(&client, build, "state"), EACCES);
    assert_int_equal(client_rename(&client, build, "state", build, "moved", 0), EACCES);
    assert_int_equal(client_rename(&client, client.root, "build", client.root, "moved", 0), EACCES);

    struct error error;
    host_write("host/build/state/copy/file", "text");
    struct fs_share inside = {.name = "share", .host_path = "host/build/state/copy"};
    assert_null(fs_server_create(CONFIG(&inside, .hidden_paths = hidden), &error));
    host_write("host/file", "text");
    host_pin();
    assert_done(rename("pinned", "host/build/state/pinned"));
    inside = *SHARE(.mode = FS_SHARE_BRANCH, .pinned_path = "host/build/state/pinned");
    client_start(&client, CONFIG(&inside, .hidden_paths = hidden));
    assert_true(client_lists(&client, client.root, "file"));
}

static void note_repository(void *context, const char *share, const char *path)
{
    (void)share;
    text_list_add(context, path);
}

/* Returns the innermost. */
static uint64_t make_long_path(struct client *client, const char *top)
{
    char name[251] = "";
    memset(name, 'x', sizeof name - 1);
    assert_done(client_mkdir(client, client->root, top));
    for (int depth = 0; depth < 9; depth++)
        assert_done(client_mkdir(client, client->reply.entry.nodeid, name));
    return client->reply.entry.nodeid;
}

static void a_new_repository_cannot_go_unreported(unused_state)
{
    host_write("host/.git/inner/HEAD", "");
    host_write("host/bare/HEAD", "");
    scoped_text_list struct text_list reported = {0};
    scoped_client struct client client = {0};
    client_start(&client,
                 CONFIG(SHARE(.mode = FS_SHARE_READ_WRITE),
                        .listener = {.repository = note_repository, .context = &reported}));
    assert_done(client_mkdir(&client, client.root, "objects"));
    assert_done(client_mkdir(&client, client_find(&client, "bare"), "objects"));
    assert_int_equal(reported.count, 1);
    assert_string_equal(reported.items[0], "bare");

    uint64_t git = client_find(&client, ".git");
    assert_int_equal(client_rename(&client, git, "inner", client.root, "out", 0), EXDEV);
    assert_int_equal(client_rename(&client, client.root, "bare", git, "inner", RENAME_EXCHANGE),
                     EXDEV);
    assert_done(client_rename(&client, git, "inner", git, "other", 0));

    assert_done(client_mkdir(&client, make_long_path(&client, "first"), ".git"));
    uint64_t deep = make_long_path(&client, "second");
    assert_int_equal(client_rename(&client, client.root, "first", deep, "first", 0), ENAMETOOLONG);
}

static bool any_matches(struct text_list patterns, const char *path)
{
    struct error error;
    scoped(path_rules_cleanup) struct path_rules *rules =
        path_rules_create(&(struct path_rule_lists){.deny = patterns}, &error);
    assert_non_null(rules);
    return path_rules_match(rules, PATH_RULE_DENY, path);
}

static void a_rebased_pattern_matches_the_same_files(unused_state)
{
    static const char *const patterns[] = {"a",      "b/",          "/a",           "a/b",
                                           "/*/b/a", "**/a/b",      "a/**",         "**",
                                           "a/**/b", "a/**/**/b/a", "/a/**/a/**/b", "[ab]/a/*"};
    static const char *const paths[] = {"a",   "b",   "c",     "a/a",  "a/b",
                                        "b/a", "c/a", "a/b/a", "c/a/b"};
    for (size_t pattern = 0; pattern < ARRAY_LENGTH(patterns); pattern++) {
        scoped_text_list struct text_list original = {0};
        text_list_add(&original, patterns[pattern]);
        for (size_t top = 0; top < ARRAY_LENGTH(paths); top++) {
            scoped_text_list struct text_list rebased = {0};
            assert_int_equal(path_pattern_rebase(patterns[pattern], -1, paths[top], &rebased),
                             any_matches(original, paths[top]));
            for (size_t rest = 0; rest < ARRAY_LENGTH(paths); rest++) {
                scoped_free char *whole = text_format("%s/%s", paths[top], paths[rest]);
                assert_int_equal(any_matches(rebased, paths[rest]), any_matches(original, whole));
            }
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patterns_match_as_in_gitignore),
        cmocka_unit_test(malformed_patterns_are_refused),
        scratch_test(denied_files_are_out_of_reach),
        scratch_test(links_made_later_are_denied_too),
        scratch_test(protected_files_cannot_change),
        cmocka_unit_test(a_rebased_pattern_matches_the_same_files),
        scratch_test(another_name_does_not_unprotect),
        scratch_test(a_protected_path_cannot_be_planted),
        scratch_test(hidden_directories_stay_hidden_and_in_place),
        scratch_test(a_new_repository_cannot_go_unreported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
