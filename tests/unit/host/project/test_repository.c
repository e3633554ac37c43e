/* What is protected in repositories that the host's own git has set up. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/unit/unit.h"
#include "vmm/base/files.h"
#include "vmm/host/project/paths.h"
#include "vmm/host/project/repository.h"
#include "vmm/shared/packs/git_config.h"

#define PATHS(...) ((const char *[]){__VA_ARGS__, NULL})

static void expect_rules(const struct path_rule_lists *lists, const char *const *covered,
                         const char *const *open)
{
    struct error error;
    scoped(path_rules_cleanup) struct path_rules *rules = path_rules_create(lists, &error);
    assert_succeeds(rules);
    for (; *covered; covered++) {
        if (!path_rules_forbid_writing(rules, *covered))
            fail_msg("%s is writable", *covered);
    }
    for (; *open; open++) {
        if (path_rules_forbid_writing(rules, *open))
            fail_msg("%s is not writable", *open);
    }
}

static void expect(const char *directory, const char *const *covered, const char *const *open)
{
    struct error error;
    scoped_repository_facts struct repository_facts facts = {0};
    assert_succeeds(repository_inspect(directory, &facts, &error));
    expect_rules(&(struct path_rule_lists){.protect = facts.protect}, covered, open);
}

static void a_plain_directory_can_become_a_repository(unused_state)
{
    scratch_shell("mkdir w; git config --global core.hooksPath '~/w/global'");
    expect("w", PATHS("cordon.yaml", "global/pre-commit"), PATHS(".git/config", ".git/hooks/x"));
}

static void every_include_is_followed(unused_state)
{
    scratch_shell(
        "git init -q w; cd w; git config includeIf.onbranch:x.path '../a*'\n"
        "printf '[Include]path = \"b c\" ; note\\n[core]\\nHooksPath=ho\\\\\\noks' >'a*'\n"
        "mkfifo 'b c'; ln -s w/global ../.gitconfig");
    expect("w", PATHS("a*", "b c", "hooks/x", "global"), PATHS("ab", ".git/HEAD", "src/config"));
}

static void links_and_enclosing_repositories_are_followed(unused_state)
{
    scratch_shell("git init -q w; cd w; mv .git real; ln -s real .git; mkdir web\n"
                  "git config core.hooksPath web/.husky/_; git config core.fsmonitor web/monitor");
    expect("w", PATHS(".git", "real/config", "real/hooks/x"), PATHS("real/index"));
    expect("w/web", PATHS(".husky/pre-commit", "monitor"), PATHS(".git/config"));
    scratch_shell("git -C w config core.hooksPath .");
    expect("w", PATHS("pre-commit", "commit-msg"), PATHS("README"));
}

static void submodules_and_neighbours_are_protected(unused_state)
{
    scratch_shell("git init -q all/w; cd all/w; git init -q lib/embedded\n"
                  "git config -f .gitmodules submodule.a.path lib/embedded\n"
                  "git config -f .gitmodules submodule.b.path lib/absent");
    expect("all", PATHS("w/.git/config", "w/lib/embedded/.git/hooks/x", "w/lib/absent/.git"),
           PATHS("w/lib/embedded/.git/index", "w/lib/absent/file", "new/.git/config"));
}

static void endless_includes_are_refused(unused_state)
{
    scratch_shell(
        "git init -q w; printf '[include]\\npath=config\\npath=config\\n' >>w/.git/config");
    struct error error;
    scoped_repository_facts struct repository_facts facts = {0};
    assert_false(repository_inspect("w", &facts, &error));
}

static void a_conditional_identity_comes_from_the_hosts_git(unused_state)
{
    scratch_shell(
        "git init -q w; git config --global user.name Home; git config -f job user.name Job\n"
        "git config --global includeIf.gitdir:w/.path job\n"
        "printf '#!/bin/sh\\ntouch ran' >w/git; chmod +x w/git");
    scoped_free char *original = text_copy(getenv("PATH"));
    scoped_free char *path = text_format(".:%s/w:%s", getenv("HOME"), original);
    setenv("PATH", path, 1);
    struct error error;
    scoped_repository_facts struct repository_facts facts = {0};
    assert_succeeds(repository_inspect("w", &facts, &error));
    setenv("PATH", original, 1);
    assert_string_equal(facts.preferences.values[GIT_USER_NAME], "Job");
    assert_false(files_exist("w/ran"));
}

static void the_search_for_denied_files_runs_nothing(unused_state)
{
    scratch_shell(
        "git init -q w; cd w; touch key; git add key; git -c user.name=a -c user.email=a@b "
        "commit -qm x; git rm -q key; git config core.fsmonitor 'touch ran'");
    struct error error;
    scoped_path_rule_lists struct path_rule_lists lists = {0};
    text_list_add(&lists.deny, "key");
    scoped(path_rules_cleanup) struct path_rules *rules = path_rules_create(&lists, &error);
    scoped_free char *directory = realpath("w", NULL);
    scoped_text_list struct text_list found = {0};
    repository_find_denied(directory, rules, &found);
    assert_true(text_list_contains(&found, "key"));
    assert_false(files_exist("w/ran"));
}

static void rules_extend_to_where_links_lead(unused_state)
{
    scratch_shell("mkdir -p w/deep; cd w; ln -s ../step deep/a.pem; ln -s target step\n"
                  "ln -s real config; ln -s . root.pem; ln -s loop.pem loop.pem");
    struct error error;
    scoped_path_rule_lists struct path_rule_lists lists = {0};
    text_list_add(&lists.deny, "*.pem");
    text_list_add(&lists.protect, "config/*.key");
    scoped_free char *directory = realpath("w", NULL);
    assert_succeeds(paths_extend_rules(directory, &lists, &error));
    expect_rules(&lists, PATHS("target", "step", "real/a.key", "config"),
                 PATHS("real/other", "deep"));
}

static void remember_value(void *context, const char *key, bool qualified, const char *value)
{
    assert_string_equal(key, "user.name");
    assert_false(qualified);
    text_list_add(context, value);
}

static void a_quoted_value_stays_one_value(unused_state)
{
    const char *name = " a\"\n[core]\n\\ #;\t";
    scoped_free char *quoted = git_config_quote(name);
    scoped_free char *text = text_format("[user]\nname = %s\n", quoted);
    scoped_text_list struct text_list values = {0};
    git_config_visit(text, remember_value, &values);
    assert_int_equal(values.count, 1);
    assert_string_equal(values.items[0], name);
}

static void a_work_tree_cannot_become_a_bare_repository(unused_state)
{
    scratch_shell("git init -q w");
    expect("w", PATHS("HEAD"), PATHS(".git/HEAD", "config", "src/HEAD"));
}

static void inner_git_directories_cannot_be_disguised(unused_state)
{
    scratch_shell(
        "git init -q w; cd w; git -c user.name=a -c user.email=a@b commit -qm x --allow-empty\n"
        "git worktree add -q ../linked; git init -q --bare .git/modules/a/b\n"
        "git config -f .git/modules/a/b/config include.path \"$PWD/included\"\n"
        "cd .git; rm worktrees/linked/HEAD modules/a/b/HEAD\n"
        "touch worktrees/HEAD worktrees/commondir modules/a/HEAD modules/a/objects");
    expect("w", PATHS(".git/worktrees/linked/commondir", "included"),
           PATHS(".git/worktrees/linked/index"));
}

static void a_closed_directory_cannot_hide_what_to_cover(unused_state)
{
    scratch_shell("git init -q w; mkdir w/.git/worktrees w/keys; ln -s real w/keys/id");
    struct error error;
    const char *closed[] = {"w/.git", "w/.git/worktrees"};
    for (size_t index = 0; index < ARRAY_LENGTH(closed); index++) {
        scoped_repository_facts struct repository_facts facts = {0};
        assert_int_equal(chmod(closed[index], 0), 0);
        bool inspected = repository_inspect("w", &facts, &error);
        assert_int_equal(chmod(closed[index], 0700), 0);
        assert_false(inspected);
    }
    scoped_path_rule_lists struct path_rule_lists lists = {0};
    text_list_add(&lists.deny, "/keys/id");
    scoped_free char *root = realpath("w", NULL);
    assert_int_equal(chmod("w/keys", 0), 0);
    bool extended = paths_extend_rules(root, &lists, &error);
    assert_int_equal(chmod("w/keys", 0700), 0);
    assert_false(extended);
}

static void a_place_that_cannot_be_examined_may_hold_a_repository(unused_state)
{
    char path[PATH_MAX] = "";
    memset(path, '/', sizeof path - 1);
    assert_true(repository_may_be_at(path));
    assert_false(repository_may_be_at("."));
    assert_false(repository_may_be_at("missing"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_plain_directory_can_become_a_repository),
        scratch_test(every_include_is_followed),
        scratch_test(links_and_enclosing_repositories_are_followed),
        scratch_test(submodules_and_neighbours_are_protected),
        scratch_test(endless_includes_are_refused),
        scratch_test(a_conditional_identity_comes_from_the_hosts_git),
        scratch_test(the_search_for_denied_files_runs_nothing),
        scratch_test(rules_extend_to_where_links_lead),
        cmocka_unit_test(a_quoted_value_stays_one_value),
        scratch_test(a_work_tree_cannot_become_a_bare_repository),
        scratch_test(inner_git_directories_cannot_be_disguised),
        scratch_test(a_closed_directory_cannot_hide_what_to_cover),
        scratch_test(a_place_that_cannot_be_examined_may_hold_a_repository),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
