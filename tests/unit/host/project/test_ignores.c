/* What is ignored, against the host's own git. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/unit/unit.h"
#include "vmm/base/files.h"
#include "vmm/host/project/ignores.h"

#define PATHS(...) ((const char *[]){__VA_ARGS__, NULL})

/* A final slash asks about a directory. */
static bool ask(struct ignores *ignores, const char *spelled)
{
    size_t length = strlen(spelled);
    bool is_directory = spelled[length - 1] == '/';
    scoped_free char *path = strndup(spelled, length - is_directory);
    return ignores_match(ignores, path, is_directory);
}

static void expect(const char *directory, const char *const *ignored, const char *const *others)
{
    scoped_free char *canonical = realpath(directory, NULL);
    scoped(ignores_cleanup) struct ignores *ignores = ignores_open(canonical);
    for (; *others; others++) {
        if (ask(ignores, *others))
            fail_msg("%s is ignored", *others);
    }
    for (; *ignored; ignored++) {
        if (!ask(ignores, *ignored))
            fail_msg("%s is not ignored", *ignored);
    }
}

static void what_is_tracked_is_not_ignored_in_any_format(unused_state)
{
    static const char *const formats[] = {
        "git update-index --index-version 4",
        "git update-index --split-index; touch -d 2001-01-01 .git/sharedindex.*",
        "git sparse-checkout set --sparse-index other",
        "truncate -s -32 .git/index; truncate -s +32 .git/index",
        "cd ..; mv w main; git -C main worktree add -q ../w",
    };
    for (size_t index = 0; index < ARRAY_LENGTH(formats); index++) {
        scoped_free char *script = text_format(
            "rm -rf w main; git init -q --object-format=sha256 w; cd w; mkdir -p out/a\n"
            "printf 'out/\\n*.o\\n' >.gitignore; touch out/a/kept k.o; git add -f .\n"
            "git commit -qm x; git config core.fsmonitor \"touch $HOME/ran\"; (%s)\n"
            "cd; rm -f ran; find . -type f -printf '%%p %%T@\\n' | grep /.git >before",
            formats[index]);
        scratch_shell(script);
        expect("w", PATHS("out/new", "out/b/", "out/a/x", "x.o", "out/a/kep"),
               PATHS("out/", "out/a/", "out/a/kept", "k.o", ".git/x.o"));
        scratch_shell(
            "find . -type f -printf '%p %T@\\n' | grep /.git | diff - before >&2; ! test -e ran");
    }
}

static void every_source_of_rules_counts(unused_state)
{
    scratch_shell("mkdir -p .config/git plain; echo global >.config/git/ignore; git init -q w\n"
                  "echo private >w/.git/info/exclude; echo 'own/' >plain/.gitignore");
    expect("w", PATHS("global", "a/private", "private/"), PATHS("own/"));
    expect("plain", PATHS("global", "own/", "a/own/x"), PATHS("private", "own"));
    scratch_shell("cd w; git config core.excludesFile rules; echo 'near' >rules");
    expect("w", PATHS("near", "near/"), PATHS("global"));
}

static void each_repository_goes_by_its_own_rules(unused_state)
{
    scratch_shell("git init -q w; cd w; printf '*.o\\nvendor/\\n' >.gitignore\n"
                  "for r in vendor/used vendor/stray $(seq 12); do git init -q $r\n"
                  "echo '*.a' >$r/.gitignore; git -C $r commit -qm x --allow-empty; done\n"
                  "git add -f vendor/used 2>/dev/null; mkdir -p src/.git vendor/plain");
    expect("w",
           PATHS("1/x.a", "2/x.a", "3/x.a", "4/x.a", "5/x.a", "6/x.a", "7/x.a", "8/x.a", "9/x.a",
                 "src/x.o", "vendor/used/x.a", "vendor/stray/", "vendor/stray/x"),
           PATHS("1/x.o", "x.a", "vendor/", "vendor/used/", "vendor/used/x.o"));
    expect("w/src", PATHS("x.o", "vendor/"), PATHS("x.c"));
    expect("w/vendor/plain", PATHS(NULL), PATHS("x.o", "x.c"));
    expect("w/vendor", PATHS("new"), PATHS("used/x"));
}

static void odd_paths_are_answered(unused_state)
{
    scratch_shell("git init -q w; cd w; printf '*.o\\nd/\\nlink/y\\n' >.gitignore; mkdir d real\n"
                  "echo x >real/.gitignore; ln -s real link; touch file");
    expect("w",
           PATHS(":(top)a.o", ":!a.o", "a\nb.o", "[*.o", "link/a.o", "link/y", "link/d/",
                 "file/a.o", "-a.o", "\"a.o", "real/x", "\xff.o"),
           PATHS(":", ":(bad", "*", "*.?", "link/x", "link/", "link/a/b", "d", "../a.o", "a//b.o",
                 "/a.o", "a\\"));
}

static void nothing_is_ignored_where_git_cannot_say(unused_state)
{
    scratch_shell("git init -q w; echo '*.o' >w/.gitignore; echo damaged >w/.git/index");
    expect("w", PATHS(NULL), PATHS("a.o"));
    scratch_shell("rm w/.git/index; echo '[' >>w/.git/config");
    expect("w", PATHS(NULL), PATHS("a.o", "b.o/"));
}

static const char *pick(const char *const *words, size_t count)
{
    return words[random() % count];
}
#define PICK(...) pick(PATHS(__VA_ARGS__), ARRAY_LENGTH(PATHS(__VA_ARGS__)) - 1)

static void add_text(struct wire_writer *script, const char *const *parts)
{
    for (; *parts; parts++)
        wire_put_raw(script, *parts, strlen(*parts));
}

/* Git judges the tree `full`. We are asked in `w`, which has the same rules and few of the files.
 */
static void check_random_tree(void)
{
    scoped_writer struct wire_writer script = {0};
    add_text(&script, PATHS("rm -rf w full; git init -q w; cd w; mkdir -p a/b b\n"));
    for (int rule = 0; rule < 7; rule++)
        add_text(&script, PATHS("echo '", PICK("", "", "!"), PICK("", "", "/", "**/", "a/", "*/"),
                                PICK("a", "b", "c", "f", "*", "**", "[bf]", "?.o"),
                                PICK("", "", "/", "/*", "/**"), "' >>",
                                PICK(".", ".", "a", "a/b", "b"), "/.gitignore\n"));
    add_text(&script, PATHS("cp -a . ../full; ln -s a c; mkdir f b/x.o; touch a/c; cd ../full\n"));
    for (int file = 0; file < 25; file++)
        add_text(&script,
                 PATHS("d=", PICK(".", "a", "b", "c"), "/", PICK(".", "a", "b", "c"), "/",
                       PICK(".", ".", "c"), "; mkdir -p $d; : >$d/", PICK("f", "x.o"), "\n"));
    add_text(&script, PATHS("git add -f $d; cp .git/index ../w/.git\n"
                            "find * -type d -printf '%p/\\n' -o -print >../all\n"
                            "find * | git check-ignore --stdin >../ignored || test $? = 1"));
    wire_put_u8(&script, '\0');
    scratch_shell((const char *)script.data);

    struct error error;
    scoped_writer struct wire_writer all = {0}, ignored = {0};
    assert_succeeds(files_read("all", 1 << 20, &all, &error));
    assert_succeeds(files_read("ignored", 1 << 20, &ignored, &error));
    scoped_free char *lines = text_format("\n%s", (const char *)ignored.data);
    scoped_free char *canonical = realpath("w", NULL);
    scoped(ignores_cleanup) struct ignores *ignores = ignores_open(canonical);
    for (char *rest = (char *)all.data, *path; *(path = strsep(&rest, "\n"));) {
        int length = (int)strlen(path);
        scoped_free char *line = text_format("\n%.*s\n", length - (path[length - 1] == '/'), path);
        if (ask(ignores, path) != (strstr(lines, line) != NULL))
            fail_msg("git differs about %s after: %s", path, (const char *)script.data);
    }
}

static void random_rules_agree_with_git(unused_state)
{
    srandom(1);
    for (int round = 0; round < 60; round++)
        check_random_tree();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(what_is_tracked_is_not_ignored_in_any_format),
        scratch_test(every_source_of_rules_counts),
        scratch_test(each_repository_goes_by_its_own_rules),
        scratch_test(odd_paths_are_answered),
        scratch_test(nothing_is_ignored_where_git_cannot_say),
        scratch_test(random_rules_agree_with_git),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
