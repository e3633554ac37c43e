#include "tests/unit/host/review/repositories.h"

#include <stdlib.h>
#include <string.h>

#include "vmm/host/review/git/git_command.h"
#include "vmm/host/review/git/lfs.h"

#define PLAIN "git init -qb main; save a; save cordon.yaml"
#define WITH_SUBMODULE                                                                             \
    "git init -qb main ../library; (cd ../library; save l);" PLAIN                                 \
    "; git submodule -q add ../library sub; git commit -qm sub"
/* As git-lfs would, for the file `real`. */
#define COMMIT_POINTER                                                                             \
    "(head -c 200000 /dev/zero; echo data; head -c 200000 /dev/zero) >real;"                       \
    "h=$(sha256sum <real | cut -c1-64); o=.git/lfs/objects/$(echo $h | cut -c1-2)/$(echo $h | "    \
    "cut -c3-4)/$h; mkdir -p $(dirname $o); cp real $o;"                                           \
    "(echo version https://git-lfs.github.com/spec/v1; echo oid sha256:$h; echo size 400005) "     \
    ">large; git add large; git commit -qm large"

struct trial {
    struct repositories repositories;
    struct git_import import;
};

static void trial_clear(struct trial *trial)
{
    git_import_clear(&trial->import);
    repositories_clear(&trial->repositories);
}
#define scoped_trial scoped(trial_clear)

static void start(struct trial *trial, const char *host, const char *guest)
{
    repositories_start(&trial->repositories, host);
    run_in("guest", "%s", guest);
}

static void assert_brings(struct trial *trial, const char *branch, size_t count)
{
    struct error error;
    trial->import.branch = branch;
    assert_succeeds(repositories_import(&trial->repositories, &trial->import, &error));
    assert_int_equal(trial->import.commit_count, count);
    run_in("host", "sound");
}

static void assert_refuses(struct trial *trial, const char *branch, const char *reason)
{
    struct error error;
    const char *state = "(git for-each-ref; find $(git rev-parse --git-common-dir) -type f | sort)";
    run_in("host", "%s >../before", state);
    trial->import.branch = branch;
    assert_false(repositories_import(&trial->repositories, &trial->import, &error));
    if (!strstr(error.message, reason))
        fail_msg("no '%s' in: %s", reason, error.message);
    run_in("host", "%s | cmp - ../before", state);
}

static void commits_arrive_and_nothing_else_does(unused_state)
{
    const char *scripts[] = {
        "git checkout -q --detach",
        "git gc -q; for index in .git/objects/pack/*.idx; do rm -f $index; echo junk >$index; done",
        "git replace HEAD HEAD~2; echo /nowhere >.git/objects/info/alternates; echo [ >.git/config",
        "git branch agent/work; git reset -q --hard HEAD~2",
    };
    for (size_t index = 0; index < ARRAY_LENGTH(scripts); index++) {
        scoped_trial struct trial trial = {0};
        start(&trial, PLAIN,
              "save d/two; save three; echo stray | git hash-object -w --stdin >../stray");
        run_in("guest", "%s", scripts[index]);
        run_in("host", "mkdir -p .git/hooks; cd .git/hooks; echo 'exit 1' >reference-transaction; "
                       "chmod +x reference-*");
        assert_brings(&trial, "agent/work", 2);
        assert_brings(&trial, "agent/work", 0);
        run_in("host", "test -z \"$(git status -s)\"; test $(git for-each-ref | wc -l) = 2;"
                       "test $(git rev-list --count agent/work) = 4; lacks $(cat ../stray)^{blob}");
    }
}

static void every_kind_of_repository_takes_them(unused_state)
{
    const char *scripts[] = {
        "git init -qb main --object-format=sha256; save a",
        "git init -qb main",
        "git init -qb main ../top; cd ../top; save a; git worktree add -q ../host",
        "git init -qb main ../origin; (cd ../origin; save a; save b);"
        "git clone -q --depth 1 file://$PWD/../origin .",
        "git init -qb main ../origin; (cd ../origin; save d/a; git config uploadpack.allowFilter "
        "1);"
        "git clone -q --filter=blob:none --sparse file://$PWD/../origin .",
    };
    for (size_t index = 0; index < ARRAY_LENGTH(scripts); index++) {
        scoped_trial struct trial trial = {0};
        start(&trial, scripts[index], "save g");
        assert_brings(&trial, "t", 1);
        run_in("guest", "same HEAD t");
    }
}

static void what_the_host_has_pruned_comes_back(unused_state)
{
    scoped_trial struct trial trial = {0};
    start(&trial, PLAIN "; git gc -q", "save g");
    run_in("host", "git reset -q --hard HEAD~; git reflog expire --expire=now --all;"
                   "git gc -q --prune=now");
    trial.import.is_base_imported = true;
    assert_refuses(&trial, "t", "cordon.yaml (protected)");
    trial.import.is_base_imported = false;
    assert_brings(&trial, "t", 2);
}

static void unsound_commits_make_no_branch(unused_state)
{
    const char *scripts[] = {
        "rm -f $(loose HEAD:d/file)",
        "cp -f $(loose HEAD:a) $(loose HEAD:d/file)",
        "cp -f $(loose HEAD~^{tree}) $(loose HEAD:d)",
        "mv .git/objects ../elsewhere; mkdir -p .git/objects/info;"
        "realpath ../elsewhere >.git/objects/info/alternates",
        "git rev-parse HEAD:d >head; mv head .git/HEAD",
        "git reset -q --soft $(git commit-tree -m x "
        "$(printf '040000 tree %s\\t.Git\\n' $(git rev-parse HEAD:d) | git mktree))",
        "git reset -q --soft $(git commit-tree -m x "
        "$(printf '040000 tree %s\\t..\\n' $(git rev-parse HEAD:d) | git mktree))",
        "git gc -q; chmod +w .git/objects/pack/*; truncate -s -30 .git/objects/pack/*.pack",
    };
    for (size_t index = 0; index < ARRAY_LENGTH(scripts); index++) {
        scoped_trial struct trial trial = {0};
        start(&trial, PLAIN, "save d/file");
        run_in("guest", "%s", scripts[index]);
        assert_refuses(&trial, "t", "damaged or incomplete");
    }
    scoped_trial struct trial trial = {0};
    start(&trial, PLAIN, "save g; truncate -s 1025M .git/objects/pack/large.pack");
    assert_refuses(&trial, "t", "too large");
}

static void head_cannot_name_a_file_elsewhere(unused_state)
{
    const char *scripts[] = {
        "git rev-parse HEAD >hash; echo 'ref: refs/../../hash' >.git/HEAD",
        "echo 'ref: refs/heads/main' >.git/refs/heads/main",
        "ln -sf ../../host/.git/refs/heads/main .git/HEAD",
    };
    for (size_t index = 0; index < ARRAY_LENGTH(scripts); index++) {
        scoped_trial struct trial trial = {0};
        start(&trial, PLAIN, scripts[index]);
        assert_refuses(&trial, "t", "no commit at HEAD");
    }
}

static void existing_branches_are_respected(unused_state)
{
    scoped_trial struct trial trial = {0};
    start(&trial, PLAIN, "save g");
    run_in("host", "git branch behind; save h; git branch apart; git worktree add -q ../busy;"
                   "git worktree add -q ../rebasing; cd ../rebasing;"
                   "git rebase -q --exec false HEAD~ 2>/dev/null || :");
    assert_refuses(&trial, "apart", "--force");
    assert_brings(&trial, "behind", 1);
    trial.import.force = true;
    assert_refuses(&trial, "../bad", "cannot be the name");
    assert_refuses(&trial, "main", "checked out");
    assert_refuses(&trial, "busy", "checked out");
    assert_refuses(&trial, "rebasing", "checked out");
    assert_brings(&trial, "apart", 0);
    run_in("guest", "same HEAD apart; same HEAD behind");
}

static void rules_hold_for_every_commit(unused_state)
{
    const char *cases[][2] = {
        {"save cordon.yaml; git revert HEAD >/dev/null", "cordon.yaml (protected)"},
        {"git rm -q cordon.yaml; git commit -qm x", "cordon.yaml (protected)"},
        {"save d/secret", "d/secret (denied)"},
        {"ln -s d tools; git add tools; git commit -qm x", "tools (protected)"},
        {"git checkout -qb side HEAD~; save g; git merge -q -s ours main", "cordon.yaml"},
        {"git checkout -q --orphan side; git commit -qm x", "cordon.yaml"},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        scoped_trial struct trial trial = {.import.force = true};
        start(&trial, PLAIN, cases[index][0]);
        assert_refuses(&trial, "t", cases[index][1]);
    }
    scoped_trial struct trial trial = {0};
    start(&trial, PLAIN, "git checkout -qb side HEAD~; save g; git merge -q main");
    assert_brings(&trial, "t", 2);
}

static void hazards_are_reported_once(unused_state)
{
    scoped_trial struct trial trial = {0};
    start(
        &trial, PLAIN,
        "save .envrc; save .envrc; ln -s /etc out; ln -s a within; chmod +x a; git add .; save g");
    assert_brings(&trial, "t", 3);
    const char *paths[] = {".envrc", "a", "out"};
    assert_int_equal(trial.import.caution_count, ARRAY_LENGTH(paths));
    for (size_t index = 0; index < ARRAY_LENGTH(paths); index++)
        assert_string_equal(trial.import.cautions[index].path, paths[index]);
}

static void submodule_commits_come_too(unused_state)
{
    const char *scripts[] = {"true",
                             "git submodule -q absorbgitdirs 2>/dev/null; test -f sub/.git"};
    for (size_t index = 0; index < ARRAY_LENGTH(scripts); index++) {
        scoped_trial struct trial trial = {0};
        start(&trial, WITH_SUBMODULE,
              "for n in 1 2; do (cd sub; save g); git commit -qam $n; done");
        run_in("guest", "%s", scripts[index]);
        assert_brings(&trial, "t", 2);
        assert_int_equal(trial.import.submodule_commit_count, 2);
        run_in("host",
               "git -C sub gc -q --prune=now; git -C sub cat-file -e $(git rev-parse t:sub);"
               "test $(git -C sub for-each-ref refs/cordon | wc -l) = 1");
    }
    const char *cases[][2] = {
        {"cd sub; save g; cd ..; git commit -qam x; rm -rf sub/.git", "in the submodule sub"},
        {"cd sub; save secret; cd ..; git commit -qam x", "sub/secret (denied)"},
        {"git submodule -q add $PWD/../library new; git commit -qm x", "submodule new has no"},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        scoped_trial struct trial trial = {0};
        start(&trial, WITH_SUBMODULE, cases[index][0]);
        assert_refuses(&trial, "t", cases[index][1]);
    }
    scoped_trial struct trial trial = {0};
    start(&trial, WITH_SUBMODULE, "git mv sub moved; git commit -qm moved");
    assert_brings(&trial, "t", 1);
}

static void lfs_objects_come_too(unused_state)
{
    scoped_trial struct trial trial = {0};
    start(&trial, PLAIN, COMMIT_POINTER "; echo x | dd of=$o conv=notrunc status=none");
    assert_refuses(&trial, "t", "of large is missing or damaged");
    run_in("guest", "cp real .git/lfs/objects/*/*/*");
    assert_brings(&trial, "t", 1);
    assert_int_equal(trial.import.lfs_object_count, 1);
    run_in("host", "cmp ../guest/real .git/lfs/objects/*/*/*");

    struct packs *packs = trial.repositories.packs;
    scoped_free char *pointer = read_in_tree(packs, &trial.repositories.guest, "large");
    struct item object;
    struct lfs_pointer parsed;
    assert_false(lfs_parse(packs, pointer, 60, &parsed));
    assert_true(lfs_parse(packs, pointer, strlen(pointer), &parsed));
    const struct item given = git_file_find(packs, &trial.repositories.base, ".git");
    const struct item worked_in = git_file_find(packs, &trial.repositories.guest, ".git");
    assert_false(lfs_find_in(packs, &given, &parsed, &object));
    assert_true(lfs_find_in(packs, &worked_in, &parsed, &object));
    assert_int_equal(object.size, 400005);
}

static void git_is_limited_before_it_reads(unused_state)
{
    struct error error;
    run_in(".", "git init -q; git config alias.limits '!f() { cat; cat /proc/$PPID/limits; }; f'");
    scoped_free char *workspace = realpath(".", NULL);
    scoped_writer struct wire_writer limits = {0};
    assert_succeeds(git_ask(&(struct git_site){.workspace = workspace, .work_tree = ""},
                            GIT_ARGUMENTS("limits"), NULL, &limits, &error));
    const char *names[] = {"Max cpu time", "Max file size", "Max data size"};
    for (size_t index = 0; index < ARRAY_LENGTH(names); index++) {
        const char *line = strstr((char *)limits.data, names[index]);
        assert_non_null(line);
        assert_in_range(strtoull(line + strlen(names[index]), NULL, 10), 1, UINT64_C(4) << 30);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(commits_arrive_and_nothing_else_does),
        scratch_test(every_kind_of_repository_takes_them),
        scratch_test(what_the_host_has_pruned_comes_back),
        scratch_test(unsound_commits_make_no_branch),
        scratch_test(head_cannot_name_a_file_elsewhere),
        scratch_test(existing_branches_are_respected),
        scratch_test(rules_hold_for_every_commit),
        scratch_test(hazards_are_reported_once),
        scratch_test(submodule_commits_come_too),
        scratch_test(lfs_objects_come_too),
        scratch_test(git_is_limited_before_it_reads),
    };
    return cmocka_run_group_tests(tests, repositories_prepare_process, NULL);
}
