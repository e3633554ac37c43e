/* Which edited credentials count as tracked, before and after a guest could write the index. */
#include <stdlib.h>

#include "tests/unit/unit.h"
#include "vmm/host/project/tracking.h"

#define scoped_tracking scoped(tracking_cleanup)

static struct tracking *open_at(const char *directory)
{
    struct error error;
    scoped_free char *canonical = realpath(directory, NULL);
    struct tracking *tracking;
    assert_succeeds(tracking = tracking_open(canonical, &(struct text_list){0}, "ledgers", &error));
    return tracking;
}

static enum credential_verdict judge(const char *directory, const char *path)
{
    scoped_tracking struct tracking *tracking = open_at(directory);
    return classifier_judge_path(tracking_classifier(tracking), path);
}

static void distrust(const char *directory)
{
    struct error error;
    scoped_tracking struct tracking *tracking = open_at(directory);
    assert_succeeds(tracking_distrust(tracking, &error));
}

static void expect_list(const char *directory, const char *only)
{
    scoped_tracking struct tracking *tracking = open_at(directory);
    scoped_text_list struct text_list paths = {0};
    tracking_list(tracking, &paths);
    assert_int_equal(paths.count, 1 + text_list_contains(&paths, ".gitmodules"));
    assert_true(text_list_contains(&paths, only));
}

static void the_list_of_what_was_tracked_only_shrinks(unused_state)
{
    scratch_shell("git init -q p; cd p; mkdir d; echo 1 | tee d/old.env .env; git add d;"
                  "echo 2 >d/old.env");
    assert_int_equal(judge("p", ".env"), CREDENTIAL_HIDDEN);
    distrust("p");
    scratch_shell("cd p; git add .env");
    assert_int_equal(judge("p", ".env"), CREDENTIAL_EXPOSED);
    distrust("p");
    scratch_shell("echo 2 >p/.env");
    assert_int_equal(judge("p", ".env"), CREDENTIAL_DOUBTED);
    assert_int_equal(judge("p/d", "old.env"), CREDENTIAL_EXPOSED);
    expect_list("p", "d/old.env");
    expect_list("p/d", "old.env");

    scratch_shell("git -C p rm -qf --cached d/old.env");
    distrust("p");
    scratch_shell("cd p; git add d; echo 3 >d/old.env");
    assert_int_equal(judge("p", "d/old.env"), CREDENTIAL_DOUBTED);
}

static void a_repository_that_a_guest_made_or_pointed_to_vouches_for_nothing(unused_state)
{
    scratch_shell("mkdir -p p/a p/b; git init -q other; echo 1 >other/.env; git -C other add .");
    distrust("p");
    scratch_shell("cd p; git init -q a; echo 1 >a/.env; git -C a add .; echo 2 | tee a/.env b/.env;"
                  "echo 'gitdir: ../../other/.git' >b/.git");
    assert_int_equal(judge("p/a", ".env"), CREDENTIAL_DOUBTED);
    assert_int_equal(judge("p", "b/.env"), CREDENTIAL_HIDDEN);
}

static void submodules_and_worktrees_have_their_own_index(unused_state)
{
    scratch_shell("git init -q --object-format=sha256 s; cd s; echo 1 >.env; git add .;"
                  "git -c user.name=A -c user.email=a@b commit -qm first; git worktree add -q ../w;"
                  "git init -q --object-format=sha256 ../p; cd ../p;"
                  "git -c protocol.file.allow=always submodule -q add ../s s; echo 2 >s/.env");
    expect_list("p", "s/.env");
    distrust("s/.git");
    expect_list("w", ".env");
    scratch_shell("echo 2 >w/.env");
    assert_int_equal(judge("w", ".env"), CREDENTIAL_DOUBTED);
}

static void a_linked_worktree_heeds_its_own_ledger_and_the_main_ones(unused_state)
{
    scratch_shell(
        "git init -q p; cd p; echo 1 >old.env; git add .;"
        "git -c user.name=A -c user.email=a@b commit -qm first; git worktree add -q ../w");
    distrust("w");
    scratch_shell("cd w; echo 1 >.env; git add .; echo 2 | tee .env old.env");
    assert_int_equal(judge("w", ".env"), CREDENTIAL_DOUBTED);
    distrust("p");
    assert_int_equal(judge("w", "old.env"), CREDENTIAL_EXPOSED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(the_list_of_what_was_tracked_only_shrinks),
        scratch_test(a_repository_that_a_guest_made_or_pointed_to_vouches_for_nothing),
        scratch_test(submodules_and_worktrees_have_their_own_index),
        scratch_test(a_linked_worktree_heeds_its_own_ledger_and_the_main_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
