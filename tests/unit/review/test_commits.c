#include <string.h>

#include "tests/unit/review/scene.h"
#include "vmm/review/commits.h"
#include "vmm/review/references.h"

/* The guest has the host's repository, makes two commits, and then runs `script`. */
static void commit_in_guest(struct scene *scene, const char *script)
{
    shell("rm -rf work upper baseline");
    scene_serve("git init -qb main; echo one >file; git add .; git commit -qm one");
    shell("cp -a work upper; cd upper; mkdir -p d; echo two >d/file; git add .; git commit -qm two;"
          "git commit -qm three --allow-empty;"
          "loose() { echo .git/objects/$(git rev-parse $1 | sed 's|..|&/|'); }; %s",
          script);
    scene_send_whole(scene);
    scene_compare(scene);
}

static bool bring(const struct scene *scene, const char *branch, bool force, struct error *error)
{
    struct commit_import import = {.branch = branch, .force = force, .scratch = "scratch"};
    assert_true(references_find_head(scene->destination, &scene->changeset, &import.head));
    return commits_import(&import, scene->destination, &scene->changeset, error);
}

static void commits_arrive_and_nothing_else_does(unused_state)
{
    const char *scripts[] = {
        "git checkout -q --detach",
        "git gc -q; for index in .git/objects/pack/*.idx; do rm -f $index; echo junk >$index; done",
        "git replace HEAD HEAD~2; echo /nowhere >.git/objects/info/alternates; echo [ >.git/config",
    };
    for (size_t index = 0; index < ARRAY_LENGTH(scripts); index++) {
        scoped_scene struct scene scene = {0};
        commit_in_guest(&scene, scripts[index]);
        assert_true(references_are_ahead(scene.destination, &scene.changeset));
        struct error error;
        assert_succeeds(bring(&scene, "agent/work", false, &error));
        assert_succeeds(bring(&scene, "agent/work", false, &error));
        assert_false(references_are_ahead(scene.destination, &scene.changeset));
        shell("test ! -e scratch; cd work; git fsck --strict; test -z \"$(git status -s)\";"
              "test \"$(echo $(git log --format=%%s agent/work))\" = 'three two one';"
              "test $(git for-each-ref | wc -l) = 2; test ! -e d");
    }
}

static void unsound_commits_make_no_branch(unused_state)
{
    const char *scripts[] = {
        "rm -f $(loose HEAD:d/file)",
        "cp -f $(loose HEAD:file) $(loose HEAD:d/file)",
        "mv .git/objects ../elsewhere; mkdir -p .git/objects/info;"
        "realpath ../elsewhere >.git/objects/info/alternates",
        "git rev-parse HEAD:d >head; mv head .git/HEAD",
        "git reset -q --soft $(git commit-tree -m x "
        "$(printf '040000 tree %s\\t.Git\\n' $(git rev-parse HEAD:d) | git mktree))",
        "git gc -q; chmod +w .git/objects/pack/*; truncate -s -30 .git/objects/pack/*.pack",
    };
    for (size_t index = 0; index < ARRAY_LENGTH(scripts); index++) {
        scoped_scene struct scene scene = {0};
        commit_in_guest(&scene, scripts[index]);
        struct error error;
        assert_false(bring(&scene, "agent", false, &error));
        shell("cd work; git fsck --strict --no-dangling; test $(git for-each-ref | wc -l) = 1");
    }
}

static void head_cannot_name_a_file_elsewhere(unused_state)
{
    const char *scripts[] = {
        "git rev-parse HEAD >hash; echo 'ref: refs/../../hash' >.git/HEAD",
        "echo 'ref: refs/heads/main' >.git/refs/heads/main",
        "ln -sf ../../work/.git/refs/heads/main .git/HEAD",
    };
    for (size_t index = 0; index < ARRAY_LENGTH(scripts); index++) {
        scoped_scene struct scene scene = {0};
        commit_in_guest(&scene, scripts[index]);
        git_oid head;
        assert_false(references_find_head(scene.destination, &scene.changeset, &head));
    }
}

static void existing_branches_are_respected(unused_state)
{
    scoped_scene struct scene scene = {0};
    commit_in_guest(&scene, "cd ../work; git branch taken; git worktree add -q ../busy");
    struct error error;
    assert_false(bring(&scene, "../bad", true, &error));
    assert_false(bring(&scene, "main", true, &error));
    assert_non_null(strstr(error.message, "checked out"));
    assert_false(bring(&scene, "busy", true, &error));
    assert_false(bring(&scene, "taken", false, &error));
    assert_non_null(strstr(error.message, "--force"));
    assert_succeeds(bring(&scene, "taken", true, &error));
    shell("cd work; test $(git rev-list --count taken) = 3; test $(git rev-list --count main) = 1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(commits_arrive_and_nothing_else_does),
        scratch_test(unsound_commits_make_no_branch),
        scratch_test(head_cannot_name_a_file_elsewhere),
        scratch_test(existing_branches_are_respected),
    };
    return cmocka_run_group_tests(tests, scene_prepare_process, NULL);
}
