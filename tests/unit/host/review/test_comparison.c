#include <string.h>

#include "tests/unit/host/review/scene.h"
#include "vmm/host/review/shown.h"

static void only_real_differences_are_changes(unused_state)
{
    scene_serve("for f in chmod edit private same; do echo old >$f; done; ln -s same link");
    scoped_scene struct scene scene = {0};
    put_file(&scene, "chmod", 0755, "old\n");
    put_file(&scene, "edit", 0644, "new\n");
    put_link(&scene, "link", "same");
    put_removed(&scene, "never-there");
    put_file(&scene, "private", 0600, "old\n");
    put_file(&scene, "same", 0644, "old\n");
    put_end(&scene);
    assert_selected(&scene, "~chmod ~edit ");
}

#define BEFORE_CONFLICTS                                                                           \
    "for f in agreed calm deleted edited gone opened; do echo old >$f; done; touch -d @1000 "      \
    "opened"
#define CONFLICTING_EDITS                                                                          \
    "echo new >agreed; rm gone; for f in added deleted edited opened; do echo user >$f; done"

static void put_conflicting(struct scene *scene)
{
    put_file(scene, "added", 0644, "new\n");
    put_file(scene, "agreed", 0644, "new\n");
    put_file(scene, "calm", 0644, "new\n");
    put_removed(scene, "deleted");
    put_file(scene, "edited", 0644, "new\n");
    put_file(scene, "gone", 0644, "new\n");
    scene->modified.tv_sec = 1000;
    put_file(scene, "opened", 0644, "old\n");
}

static void what_the_user_also_changed_is_a_conflict(unused_state)
{
    scene_serve(BEFORE_CONFLICTS);
    shell("cd work; " CONFLICTING_EDITS);
    scoped_scene struct scene scene = {0};
    put_conflicting(&scene);
    put_end(&scene);
    assert_selected(&scene, "+added! ~agreed ~calm -deleted! ~edited! ~gone! ");
    assert_refused(&scene, false, ": added, deleted, edited, gone;");
    struct error error;
    assert_succeeds(scene_apply(&scene, true, &error));
    assert_selected(&scene, "");
    shell("grep -q user work/opened");
}

static void what_is_read_through_conflicts_by_its_attributes(unused_state)
{
    scene_serve("echo t/ >.gitignore; mkdir t; cd t; " BEFORE_CONFLICTS);
    shell("cd work/t; " CONFLICTING_EDITS);
    scoped_scene struct scene scene = {.selection.ignored = true};
    put_directory(&scene, "t");
    put_conflicting(&scene);
    put_close(&scene);
    put_end(&scene);
    assert_selected(&scene, "~t/added! ~t/calm -t/deleted! ~t/edited! +t/gone! ");
    assert_refused(&scene, false, ": t/added, t/deleted, t/edited, t/gone;");
    struct error error;
    assert_succeeds(scene_apply(&scene, true, &error));
    assert_selected(&scene, "");
    shell("grep -q user work/t/opened");
}

static void a_pinned_file_goes_by_its_contents(unused_state)
{
    scene_serve("mkdir d; for f in d/old edited opened touched; do echo old >$f; done");
    shell("cd work; touch -d @5 touched; for f in d/mine edited opened; do echo user >$f; done");
    scoped_scene struct scene scene = {0};
    put_removed(&scene, "d");
    put_file(&scene, "edited", 0644, "new\n");
    put_file(&scene, "opened", 0644, "old\n");
    put_file(&scene, "touched", 0644, "new\n");
    put_end(&scene);
    assert_selected(&scene, "-d -d/old ~edited! ~touched ");
    struct error error;
    assert_succeeds(scene_apply(&scene, true, &error));
    shell("cd work; test \"$(echo d/*)\" = d/mine");
}

static void an_applied_file_can_be_deleted_again(unused_state)
{
    scene_serve("touch restored");
    scoped_scene struct scene scene = {0};
    put_directory(&scene, "d");
    put_file(&scene, "file", 0644, "");
    put_close(&scene);
    put_file(&scene, "kept", 0644, "");
    put_removed(&scene, "restored");
    put_end(&scene);
    struct error error;
    assert_succeeds(scene_apply(&scene, false, &error));
    scene.stream.size = 0;
    put_file(&scene, "kept", 0644, "");
    put_end(&scene);
    assert_selected(&scene, "-d -d/file +restored ");
}

static void removing_a_directory_spares_what_the_guest_never_saw(unused_state)
{
    scene_serve("mkdir -p all/deep file part whole left; touch all/deep/a file/a part/a whole/a");
    shell("cd work; touch file/mine part/mine whole/mine; rmdir left");
    scoped_scene struct scene scene = {0};
    put_removed(&scene, "all");
    put_file(&scene, "file", 0644, "x");
    put_directory(&scene, "left");
    put_close(&scene);
    put_removed(&scene, "part");
    put_whole(&scene, "whole");
    put_close(&scene);
    put_end(&scene);
    assert_selected(&scene, "-all -all/deep -all/deep/a ~file -file/a -part -part/a -whole/a ");
    assert_refused(&scene, true, "must stay at: file;");
    shell("rm work/file/mine");
    struct error error;
    assert_succeeds(scene_apply(&scene, true, &error));
    shell("cd work; test \"$(echo $(find . | sort))\" = '. ./file ./part ./part/mine ./whole "
          "./whole/mine'");
}

static void denied_and_private_paths_are_out_of_reach(unused_state)
{
    scene_serve("mkdir -p d state; echo secret >.env; touch d/.env d/other state/key program;"
                "ln program alias");
    scoped_scene struct scene scene = {0};
    text_list_add(&scene.rules.deny, ".env");
    text_list_add(&scene.private_paths, "work/state");
    text_list_add(&scene.private_paths, "work/program");
    put_file(&scene, ".env", 0644, "x");
    put_file(&scene, "alias", 0644, "x");
    put_removed(&scene, "d");
    put_removed(&scene, "program");
    put_whole(&scene, "state");
    put_file(&scene, "planted", 0644, "x");
    put_close(&scene);
    put_end(&scene);
    assert_selected(&scene, "-d -d/other ");
    assert_int_equal(scene.comparison.withheld, 3);

    struct error error;
    assert_succeeds(scene_apply(&scene, true, &error));
    shell("cd work; test \"$(ls -A d)\" = .env; test -f program; test \"$(ls state)\" = key");
    struct destination_description inside = {"work/state", "baseline", &scene.rules,
                                             &scene.private_paths};
    assert_null(destination_open(&inside, &error));
}

static void protected_paths_are_shown_but_refused(unused_state)
{
    scene_serve("mkdir locked; touch locked/a");
    scoped_scene struct scene scene = {0};
    text_list_add(&scene.rules.protect, "/locked/a");
    text_list_add(&scene.rules.protect, "/tools/hooks");
    put_file(&scene, "free", 0644, "x");
    put_removed(&scene, "locked");
    put_link(&scene, "tools", "elsewhere");
    put_end(&scene);
    assert_selected(&scene, "+free -locked -locked/a +tools ");
    assert_refused(&scene, true, "protected: locked/a, tools;");
    struct error error;
    assert_succeeds(selection_add_path(&scene.selection, "/w", "/w/./free/", &error));
    assert_selected(&scene, "+free ");
    assert_false(selection_add_path(&scene.selection, "/w", "/wrong", &error));
    assert_false(selection_add_path(&scene.selection, "/w", "a/../../b", &error));
    assert_succeeds(selection_add_path(&scene.selection, "/w", "fre", &error));
    assert_refused(&scene, false, "no changes to apply at fre;");
}

static void put_ignorable(struct scene *scene)
{
    put_whole(scene, ".GIT");
    put_file(scene, "config", 0644, "x");
    put_close(scene);
    put_file(scene, ".gitignore", 0644, "*\n");
    put_file(scene, "a.log", 0644, "x");
    put_whole(scene, "build");
    put_file(scene, "keep.log", 0644, "x");
    put_close(scene);
    put_whole(scene, "cache");
    put_whole(scene, ".git");
    put_close(scene);
    put_file(scene, "b.log", 0644, "x");
    put_close(scene);
    put_file(scene, "keep.log", 0644, "x");
    put_file(scene, "tracked.log", 0644, "x");
    put_end(scene);
}

#define IGNORE_RULES "printf '*.log\\n!keep.log\\n/build/\\n' >.gitignore; touch tracked.log"

static void the_hosts_ignore_rules_decide(unused_state)
{
    scene_serve(IGNORE_RULES);
    scoped_scene struct scene scene = {0};
    put_ignorable(&scene);
    assert_selected(&scene, "~.gitignore +keep.log ");
    shell("git init -q; echo work >.gitignore");
    assert_selected(&scene, "~.gitignore +keep.log ");
    shell("echo /work/cache/b.log >.gitignore; git add -f work/tracked.log");
    assert_selected(&scene, "~.gitignore +keep.log ~tracked.log ");
    shell("rm -rf .git; cd work; git init -q; git add -f tracked.log");
    assert_selected(&scene, "~.gitignore +keep.log ~tracked.log ");
    scene.selection.ignored = true;
    assert_selected(&scene, "~.gitignore +a.log +build +build/keep.log +cache +cache/b.log "
                            "+keep.log ~tracked.log ");
    scene.selection = (struct selection){.git_directory = true};
    assert_selected(&scene, "+.GIT +.GIT/config ~.gitignore +cache +cache/.git +keep.log "
                            "~tracked.log ");
}

static void a_nested_repository_has_its_own_rules(unused_state)
{
    scene_serve(
        "git init -q; echo '*.log' >.gitignore; git init -q inner; echo '*.o' >inner/.gitignore");
    scoped_scene struct scene scene = {0};
    put_directory(&scene, "inner");
    put_file(&scene, "a.log", 0644, "x");
    put_file(&scene, "a.o", 0644, "x");
    put_close(&scene);
    put_end(&scene);
    assert_selected(&scene, "+inner/a.log ");
}

static void classes_stay_as_they_were_shown(unused_state)
{
    scene_serve("echo hidden >.gitignore; mkdir ../review");
    scoped_scene struct scene scene = {0};
    put_file(&scene, "hidden", 0644, "x");
    put_file(&scene, "visible", 0644, "x");
    put_end(&scene);
    scene_compare(&scene);
    struct base base = {scene.packs, scene.packer, scene.roots, -1};
    struct visit visit = {.sandbox.name = (char[]){"box"},
                          .branch = &(struct review_branch){&base, scene.destination},
                          .directory = (char[]){"review"}};
    struct error error;
    assert_succeeds(shown_keep(&visit, &scene.comparison, &error));

    shell("echo visible >work/.gitignore");
    scoped_comparison struct comparison shown = {0};
    size_t unshown = 0;
    assert_false(shown_select(&visit, &shown, &unshown, &error));
    assert_non_null(strstr(error.message, "since its last diff (hidden)"));
    assert_int_equal(comparison_find(&shown, "visible")->class, CHANGE_ORDINARY);
    assert_selected(&scene, "+hidden ");
}

static void what_could_run_on_the_host_is_flagged(unused_state)
{
    scene_serve("ln -s /etc out; touch old.sh; chmod +x old.sh");
    scoped_scene struct scene scene = {0};
    put_file(&scene, ".envrc", 0644, "x");
    put_whole(&scene, ".github");
    put_link(&scene, "inside", "../old.sh");
    put_link(&scene, "twisted", "inside/../..");
    put_link(&scene, "up", "../../x");
    put_whole(&scene, "workflows");
    put_file(&scene, "ci.yml", 0644, "x");
    put_close(&scene);
    put_close(&scene);
    put_link(&scene, "absolute", "/etc/passwd");
    put_link(&scene, "indirect", "out/passwd");
    put_file(&scene, "new.sh", 0755, "x");
    put_file(&scene, "old.sh", 0755, "x");
    put_end(&scene);
    scene_compare(&scene);
    const char *flagged[] = {
        ".envrc",   ".github/twisted", ".github/up", ".github/workflows/ci.yml",
        "absolute", "indirect",        "new.sh"};
    for (size_t index = 0; index < ARRAY_LENGTH(flagged); index++)
        assert_non_null(comparison_find(&scene.comparison, flagged[index])->hazard);
    assert_null(comparison_find(&scene.comparison, ".github/inside")->hazard);
    assert_null(comparison_find(&scene.comparison, "old.sh")->hazard);
}

static void an_embedded_bare_repository_is_flagged(unused_state)
{
    scene_serve("true");
    scoped_scene struct scene scene = {0};
    const char *directories[] = {".git", "source"};
    for (size_t index = 0; index < ARRAY_LENGTH(directories); index++) {
        put_whole(&scene, directories[index]);
        put_file(&scene, "HEAD", 0644, "ref: refs/heads/main");
        put_close(&scene);
    }
    put_end(&scene);
    scene_compare(&scene);
    assert_null(comparison_find(&scene.comparison, ".git/HEAD")->hazard);
    assert_non_null(comparison_find(&scene.comparison, "source/HEAD")->hazard);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(only_real_differences_are_changes),
        scratch_test(what_the_user_also_changed_is_a_conflict),
        scratch_test(what_is_read_through_conflicts_by_its_attributes),
        scratch_test(a_pinned_file_goes_by_its_contents),
        scratch_test(an_applied_file_can_be_deleted_again),
        scratch_test(removing_a_directory_spares_what_the_guest_never_saw),
        scratch_test(denied_and_private_paths_are_out_of_reach),
        scratch_test(protected_paths_are_shown_but_refused),
        scratch_test(the_hosts_ignore_rules_decide),
        scratch_test(a_nested_repository_has_its_own_rules),
        scratch_test(classes_stay_as_they_were_shown),
        scratch_test(what_could_run_on_the_host_is_flagged),
        scratch_test(an_embedded_bare_repository_is_flagged),
    };
    return cmocka_run_group_tests(tests, scene_prepare_process, NULL);
}
