#include "tests/unit/host/review/repositories.h"

#include <stdlib.h>
#include <string.h>

#include "vmm/host/review/git/git_work.h"

#define PLAIN "git init -qb main; save a; save b"
#define WITH_SUBMODULE                                                                             \
    "git init -qb main ../library; (cd ../library; save l);" PLAIN                                 \
    "; git submodule -q add ../library sub; git commit -qm sub"
#define FOLLOWED                                                                                   \
    "sound; same HEAD HEAD; test \"$(git ls-files -s)\" = \"$(git -C ../host ls-files -s)\";"      \
    "test \"$(git for-each-ref refs/heads refs/tags refs/stash)\" = "                              \
    "\"$(git -C ../host for-each-ref refs/heads refs/tags refs/stash)\";"                          \
    "test \"$(git branch --show-current)\" = \"$(git -C ../host branch --show-current)\""

static bool refuse_in_git(void *context, const char *path, const struct item *base,
                          const struct item *guest, struct error *error)
{
    (void)context;
    /* A linked object has no digest of its contents. */
    bool linked = ((base->pack | guest->pack) & PACK_LINKED) && base->size == guest->size;
    return !strstr(path, ".git/") || linked || (S_ISDIR(base->mode) && S_ISDIR(guest->mode)) ||
           failure(error, "%s differs", path);
}

static void assert_base_is_guest(struct repositories *repositories)
{
    struct error error;
    repositories_export(repositories);
    assert_succeeds(packs_walk_differences(repositories->packs, &repositories->base,
                                           &repositories->guest, refuse_in_git, NULL, &error));
}

static void an_idle_guest_follows(unused_state)
{
    const char *starts[] = {
        PLAIN "; git branch old; git tag -am v v; git gc -q",
        "git init -qb main --object-format=sha256; save a; git branch old; git tag v"};
    const char *rounds[] = {
        "save c; git branch x/y",
        "git branch -qD old x/y; git branch x; git tag -d v >/dev/null; echo 1 >>a; git stash -q",
        "git checkout -qb next; save d; echo 2 >>a; git add a; git gc -q --prune=now",
        "git commit -q --amend -m e; git branch -qD x; git branch x/z; git stash drop -q",
        "git checkout -q --detach main",
    };
    for (size_t start = 0; start < ARRAY_LENGTH(starts); start++) {
        scoped_repositories struct repositories repositories = {0};
        repositories_start(&repositories, starts[start]);
        for (size_t round = 0; round < ARRAY_LENGTH(rounds); round++) {
            run_in("host", "%s", rounds[round]);
            assert_false(repositories_sync(&repositories, false).has_own_work);
            assert_base_is_guest(&repositories);
            run_in("guest", FOLLOWED
                   "; test \"$(git for-each-ref --format='%%(objectname) %%(refname:lstrip=3)' "
                   "refs/remotes/host)\" = \"$(git -C ../host for-each-ref "
                   "--format='%%(objectname) %%(refname:lstrip=2)' refs/heads)\"");
        }
        assert_int_equal(repositories_sync(&repositories, true).steps, 0);
    }
}

static void an_explicit_sync_offers_branches(unused_state)
{
    scoped_repositories struct repositories repositories = {0};
    repositories_start(&repositories, PLAIN);
    assert_int_equal(repositories_sync(&repositories, false).steps, 0);
    repositories_sync(&repositories, true);
    run_in("guest", "same host/main main");
}

static void own_work_keeps_head_and_index(unused_state)
{
    const char *scripts[] = {
        "save g",
        "echo 1 >>a; git add a",
        "git checkout -qb other",
        "git checkout -q --detach",
        "git tag mine",
        "echo 1 >>a; git stash -q",
        "git reset -q --soft HEAD~",
        "git rev-parse HEAD >.git/MERGE_HEAD",
        "git worktree add -qf ../second main",
        "echo junk >.git/refs/heads/junk",
    };
    for (size_t index = 0; index < ARRAY_LENGTH(scripts); index++) {
        scoped_repositories struct repositories repositories = {0};
        repositories_start(&repositories, PLAIN);
        run_in("guest", "%s; git rev-parse HEAD | cat - .git/HEAD .git/index >../before",
               scripts[index]);
        run_in("host", "save h");
        assert_true(repositories_sync(&repositories, false).has_own_work);
        run_in("guest", "git rev-parse HEAD | cat - .git/HEAD .git/index | cmp - ../before;"
                        "rm -f .git/refs/heads/junk; same host/main main; sound");
    }
}

static void housekeeping_is_no_work(unused_state)
{
    const char *scripts[] = {
        "touch a; git status >/dev/null",
        "git gc -q --prune=now",
        "git update-index --index-version 4 --split-index",
        "git branch -qD old; git reflog expire --expire=now --all; git gc -q --prune=now",
    };
    for (size_t index = 0; index < ARRAY_LENGTH(scripts); index++) {
        scoped_repositories struct repositories repositories = {0};
        repositories_start(&repositories,
                           PLAIN "; git checkout -qb old; save o; git checkout -q main");
        run_in("guest", "%s; git config my.setting 1", scripts[index]);
        run_in("host", "git merge -q old; git branch -qd old; save h; git config your.setting 1");
        assert_false(repositories_sync(&repositories, false).has_own_work);
        run_in("guest", FOLLOWED "; git config my.setting >/dev/null");
    }
}

static void merged_work_is_the_hosts(unused_state)
{
    scoped_repositories struct repositories repositories = {0};
    scoped(git_import_clear) struct git_import import = {.branch = "t"};
    struct error error;
    repositories_start(&repositories, PLAIN "; save d/e");
    for (int round = 0; round < 3; round++) {
        run_in("guest", "git reset -q --hard; save g");
        run_in("host", "save h");
        if (round == 1)
            assert_true(repositories_sync(&repositories, false).has_own_work);
        assert_succeeds(repositories_import(&repositories, &import, &error));
        assert_int_equal(import.commit_count, 1);
        run_in("host", "git merge -q t");
        if (round == 2) {
            run_in("guest", "git rm -q --cached d/e");
            assert_true(repositories_sync(&repositories, false).has_own_work);
            run_in("guest", "git add d/e");
        }
        assert_false(repositories_sync(&repositories, false).has_own_work);
        run_in("guest", FOLLOWED);
    }
}

static void a_repack_costs_only_what_is_new(unused_state)
{
    scoped_repositories struct repositories repositories = {0};
    repositories_start(&repositories,
                       PLAIN "; head -c 2000000 /dev/urandom >big; save big; git gc -q");
    const char *guest_scripts[] = {"true", "git repack -qadf --depth=1", "save g"};
    for (size_t round = 0; round < ARRAY_LENGTH(guest_scripts); round++) {
        run_in("guest", "%s", guest_scripts[round]);
        run_in("host", "save h; git gc -q --prune=now; save i");
        assert_in_range(repositories_sync(&repositories, false).object_bytes, 1, 10000);
        run_in("guest", "same host/main main; sound");
    }
}

static void a_shallow_clone_stays_whole(unused_state)
{
    scoped_repositories struct repositories repositories = {0};
    repositories_start(&repositories, "git init -qb main ../origin; (cd ../origin; save a; save b);"
                                      "git clone -q --depth 1 file://$PWD/../origin .");
    run_in("host",
           "(cd ../origin; save c; save d); git fetch -q --depth 1; git reset -q --hard @{u};"
           "git reflog expire --expire=now --all; git gc -q --prune=now");
    repositories_sync(&repositories, false);
    run_in("guest", FOLLOWED);
    run_in("host", "git fetch -q --unshallow");
    repositories_sync(&repositories, false);
    run_in("guest", FOLLOWED "; test $(git rev-list --count HEAD) = 4");
}

static void repositories_come_and_go(unused_state)
{
    scoped_repositories struct repositories repositories = {0};
    repositories_start(&repositories, PLAIN);
    run_in("host", "for n in one two; do git init -qb main $n; (cd $n; save n); done");
    repositories_sync(&repositories, false);
    assert_base_is_guest(&repositories);
    run_in("guest", "cd two; sound; save g");
    run_in("host", "rm -rf one two");
    for (int round = 0; round < 2; round++) {
        assert_true(repositories_sync(&repositories, false).has_own_work);
        run_in("guest", "test ! -e one/.git; cd two; test -d .git; sound");
    }
}

static void a_submodule_follows_wherever_the_guest_keeps_it(unused_state)
{
    scoped_repositories struct repositories repositories = {0};
    repositories_start(&repositories, WITH_SUBMODULE);
    for (int round = 0; round < 2; round++) {
        run_in("host", "(cd sub; save h); git commit -qam moved");
        assert_false(repositories_sync(&repositories, false).has_own_work);
        run_in("guest", FOLLOWED "; test $(git -C sub rev-parse HEAD) = $(git rev-parse HEAD:sub);"
                                 "(cd sub; sound); git submodule absorbgitdirs 2>/dev/null");
    }
}

static void a_guest_that_took_the_hosts_branch_follows(unused_state)
{
    scoped_repositories struct repositories repositories = {0};
    repositories_start(&repositories, PLAIN);
    run_in("guest", "save g");
    run_in("host", "save h");
    assert_true(repositories_sync(&repositories, false).has_own_work);
    run_in("guest", "git reset -q --hard host/main");
    run_in("host", "git commit -q --amend -m other");
    assert_false(repositories_sync(&repositories, false).has_own_work);
    run_in("guest", FOLLOWED);
}

static void random_histories_leave_the_guest_whole(unused_state)
{
    const char *host_scripts[] = {
        "save h",
        "save d/h",
        "git commit -q --amend --allow-empty -m $$",
        "git gc -q --prune=now",
        "git reflog expire --expire=now --all; git gc -q --prune=now",
        "git repack -qd",
        "echo $$ >>a; git add a",
        "echo $$ >>b; git stash -q",
        "git stash clear",
        "git checkout -qB side",
        "git checkout -qf main",
        "git branch -qD side 2>/dev/null || :",
        "git tag -fam $$ v >/dev/null",
    };
    const char *guest_scripts[] = {
        "true",
        "git status >/dev/null",
        "git gc -q --prune=now",
        "git pack-refs --all",
        "git reflog expire --expire=now HEAD; git prune",
        "git reset -q --hard; save g",
        "echo $$ >staged; git add staged",
        "git reset -q --hard host/$(git branch --show-current) -- 2>/dev/null || :",
    };
    unsigned seed = strtoul(getenv("CORDON_SEED") ?: "1", NULL, 10);
    scoped_repositories struct repositories repositories = {0};
    repositories_start(&repositories, PLAIN);
    for (int round = 0; round < 40; round++) {
        for (int count = 1 + rand_r(&seed) % 2; count > 0; count--)
            run_in("host", "%s", host_scripts[rand_r(&seed) % ARRAY_LENGTH(host_scripts)]);
        run_in("guest", "%s; (git rev-parse HEAD; git ls-files -s) >../before",
               guest_scripts[rand_r(&seed) % ARRAY_LENGTH(guest_scripts)]);
        if (repositories_sync(&repositories, true).has_own_work)
            run_in("guest", "sound; (git rev-parse HEAD; git ls-files -s) | cmp - ../before");
        else
            run_in("guest", FOLLOWED);
        run_in("guest", "same host/main main");
    }
}

static void a_hostile_directory_is_left_alone(unused_state)
{
    const char *scripts[] = {"rm -rf .git", "rm -rf .git; ln -s ../host/.git .git",
                             "mv .git/objects o; ln -s ../o .git/objects",
                             "rm -rf .git; echo 'gitdir: ../host/.git' >.git"};
    for (size_t index = 0; index < ARRAY_LENGTH(scripts); index++) {
        scoped_repositories struct repositories repositories = {0};
        repositories_start(&repositories, PLAIN);
        run_in("guest", "%s", scripts[index]);
        run_in("host", "save h");
        assert_int_equal(repositories_sync(&repositories, true).steps, 0);
    }
}

static bool is_ahead(struct repositories *repositories)
{
    repositories_export(repositories);
    return git_work_is_ahead(repositories->packs, &repositories->base, &repositories->guest,
                             repositories->workspace);
}

static void commits_anywhere_are_ahead(unused_state)
{
    const char *scripts[] = {
        "git checkout -qb side; save g; git checkout -q main; git pack-refs --all",
        "echo 1 >>a; git stash -q",
        "cd sub; git checkout -q --detach; save g",
        "git init -qb main new; cd new; save g",
        "git worktree add -q --detach ../second; cd ../second; save g",
        "git submodule -q add $PWD/../library own; cd own; save g; cd ..; git rm -qf own",
    };
    for (size_t index = 0; index < ARRAY_LENGTH(scripts); index++) {
        scoped_repositories struct repositories repositories = {0};
        repositories_start(&repositories, WITH_SUBMODULE);
        run_in("guest", "%s", scripts[index]);
        assert_true(is_ahead(&repositories));
    }
}

static void what_the_host_has_is_not_ahead(unused_state)
{
    scoped_repositories struct repositories repositories = {0};
    repositories_start(&repositories, WITH_SUBMODULE);
    run_in("guest", "git gc -q; git branch same; git -C sub gc -q");
    /* With no host to ask, any question would count as ahead. */
    run_in(".", "mv host away");
    assert_false(is_ahead(&repositories));
    run_in(".", "mv away host; cd guest; save g; git -C ../host fetch -q ../guest main");
    assert_false(is_ahead(&repositories));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(an_idle_guest_follows),
        scratch_test(an_explicit_sync_offers_branches),
        scratch_test(own_work_keeps_head_and_index),
        scratch_test(housekeeping_is_no_work),
        scratch_test(merged_work_is_the_hosts),
        scratch_test(a_repack_costs_only_what_is_new),
        scratch_test(a_shallow_clone_stays_whole),
        scratch_test(repositories_come_and_go),
        scratch_test(a_submodule_follows_wherever_the_guest_keeps_it),
        scratch_test(a_guest_that_took_the_hosts_branch_follows),
        scratch_test(random_histories_leave_the_guest_whole),
        scratch_test(a_hostile_directory_is_left_alone),
        scratch_test(commits_anywhere_are_ahead),
        scratch_test(what_the_host_has_is_not_ahead),
    };
    return cmocka_run_group_tests(tests, repositories_prepare_process, NULL);
}
