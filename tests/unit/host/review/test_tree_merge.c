/* The merge of an undo, and the reduction of trees to kept work. */
#include "tests/unit/host/review/repositories.h"
#include "tests/unit/host/review/scene.h"
#include "vmm/host/review/git/git_refs.h"
#include "vmm/host/review/tree_merge.h"
#include "vmm/shared/packs/reduction.h"

#define OBJECT ".git/objects/ab/cdef"

/* Each of the three trees is `common`, changed by a script of its own. */
static void assert_merges(const char *common, const char *to, const char *present,
                          const char *expected, bool is_overruled)
{
    static const char *const names[] = {"to", "present", "expected"};
    const char *scripts[] = {to, present, expected};
    struct item trees[ARRAY_LENGTH(names)];
    struct error error;
    shell("rm -rf work");
    scene_serve(common);
    scoped_scene struct scene scene = {0};
    scene_open(&scene);
    for (size_t index = 0; index < ARRAY_LENGTH(names); index++) {
        shell("rm -rf %1$s; cp -a work %1$s; cd %1$s; %2$s", names[index], scripts[index]);
        trees[index] = scene_pin(&scene, names[index]);
    }
    bool overruled = false;
    assert_succeeds(
        tree_merge_run(scene.packer, &scene.roots.base, &trees[0], &trees[1], &overruled, &error));
    scoped_text_list struct text_list wrong = {0};
    assert_succeeds(packs_list_differences(scene.packs, &trees[1], &trees[2], &wrong, &error));
    assert_string_equal(wrong.count ? wrong.items[wrong.count - 1] : "", "");
    assert_int_equal(overruled, is_overruled);
}

static void later_work_that_is_not_in_the_way_stays(unused_state)
{
    assert_merges("seq 9 >a; mkdir d; touch d/old", "sed -i 1s/1/x/ a; rm -r d; touch e",
                  "sed -i 9s/9/y/ a; chmod +x a; touch d/new",
                  "sed -i '1s/1/x/;9s/9/y/' a; chmod +x a; rm d/old; touch d/new e", false);
}

static void later_work_that_is_in_the_way_is_reported(unused_state)
{
    assert_merges("seq 9 >a", "sed -i 1s/1/x/ a", "sed -i '1s/1/z/;9s/9/y/' a",
                  "sed -i '1s/1/x/;9s/9/y/' a", true);
    assert_merges("echo 1 >a", "rm a", "echo 2 >a", "rm a", true);
    assert_merges("mkdir d; touch d/a", "rm -r d; touch d", "touch d/b", "rm -r d; touch d", true);
    assert_merges("touch a", "mkdir d; touch d/a", "ln -s a d", "mkdir d; touch d/a", true);
}

static void a_repository_goes_back_whole_or_keeps_its_later_commits(unused_state)
{
    const char *common = "mkdir -p .git/refs/heads .git/refs/remotes .git/objects/ab; cd .git; "
                         "echo 1 >HEAD; echo 1 >refs/heads/main; echo 1 >refs/remotes/host; "
                         "touch objects/ab/cdef";
    const char *later = "echo 2 >.git/HEAD; echo 2 >.git/refs/heads/new";
    assert_merges(common, "rm .git/refs/remotes/host " OBJECT, later,
                  "rm .git/refs/remotes/host; echo 2 >.git/HEAD; echo 2 >.git/refs/heads/new",
                  false);
    assert_merges(common, "echo 0 >.git/refs/heads/main", later, "echo 0 >.git/refs/heads/main",
                  true);
}

static void kept_work_has_only_the_bytes_that_differ(unused_state)
{
    struct error error;
    shell("rm -rf work");
    scene_serve("mkdir -p d .git/objects/ab; echo same >d/same; echo old >d/edited; "
                "echo head >.git/HEAD; echo object >" OBJECT);
    shell("cp -a work guest; cd guest; echo new >d/edited; echo fresh >" OBJECT "0");
    scoped_scene struct scene scene = {0};
    struct item guest = scene_pin(&scene, "guest"), base = scene.roots.base;
    shell("mkdir kept");
    scoped(packs_cleanup) struct packs *packs = packs_open("kept", &error);
    scoped(packer_cleanup) struct packer *packer = packer_create(packs);
    assert_succeeds(pack_reduce(packer, scene.packs, &base, &guest, &error));

    const struct {
        const struct item *tree;
        const char *path, *text;
    } files[] = {{&base, "d/edited", "old\n"},    {&guest, "d/edited", "new\n"},
                 {&guest, ".git/HEAD", "head\n"}, {&guest, OBJECT "0", "fresh\n"},
                 {&guest, OBJECT, NULL},          {&guest, "d/same", NULL}};
    for (size_t index = 0; index < ARRAY_LENGTH(files); index++) {
        scoped_free char *text = read_in_tree(packs, files[index].tree, files[index].path);
        assert_true(text_equal(text, files[index].text));
    }
    const struct item same = git_file_find(packs, &guest, "d/same");
    const struct item pinned = git_file_find(scene.packs, &scene.roots.base, "d/same");
    assert_true(item_same(&same, &pinned));
    shell("test -z \"$(grep -l object$ kept/*)\"");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(later_work_that_is_not_in_the_way_stays),
        scratch_test(later_work_that_is_in_the_way_is_reported),
        scratch_test(a_repository_goes_back_whole_or_keeps_its_later_commits),
        scratch_test(kept_work_has_only_the_bytes_that_differ),
    };
    return cmocka_run_group_tests(tests, scene_prepare_process, NULL);
}
