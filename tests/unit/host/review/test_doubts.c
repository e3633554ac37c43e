#include <string.h>

#include "tests/unit/host/review/scene.h"

#define FIRST "1111111111111111111111111111111111111111"
#define SECOND "2222222222222222222222222222222222222222"
#define BEFORE "3333333333333333333333333333333333333333"

static void assert_doubtful(const struct scene *scene, const char *expected)
{
    scoped_free char *found = text_copy("");
    for (size_t index = 0; index < scene->comparison.doubtful.count; index++) {
        scoped_free char *earlier = found;
        found = text_format("%s%s ", earlier, scene->comparison.doubtful.items[index]);
    }
    assert_string_equal(found, expected);
}

static void assert_holds(const struct scene *scene, const char *path, const char *expected)
{
    struct error error;
    struct item item;
    scoped_writer struct wire_writer text = {0};
    assert_succeeds(packs_find(scene->packs, &scene->roots.guest, path, &item, &error) &&
                    packs_load(scene->packs, &item, &text, &error));
    assert_string_equal((char *)text.data, expected);
}

static void put_doubted(struct scene *scene, enum changes_doubt doubt, const char *name,
                        const char *text)
{
    put_doubt(scene, doubt);
    put_file(scene, name, 0644, text);
}

static void doubts_are_left_out_until_they_are_taken(unused_state)
{
    struct error error;
    scoped_scene struct scene scene = {0};
    scene_serve("echo a >a; echo b >b; echo c >c; printf same >same");
    put_file(&scene, "a", 0644, "whole");
    put_doubted(&scene, CHANGES_DOUBTED, "b", "");
    put_doubt(&scene, CHANGES_DOUBTED);
    put_removed(&scene, "c");
    put_doubted(&scene, CHANGES_DOUBTED, "lock", "");
    put_doubted(&scene, CHANGES_DOUBTED_IF_CRASHED, "open", "ha");
    put_doubted(&scene, CHANGES_DOUBTED, "same", "same");
    put_end(&scene);
    assert_selected(&scene, "~a +lock +open ");
    assert_doubtful(&scene, "b c ");
    scene.after_crash = true;
    assert_selected(&scene, "~a ");
    assert_doubtful(&scene, "b c lock open ");

    struct item all = scene.roots.guest;
    assert_succeeds(doubts_accept(scene.packer, NULL, &all, &error));
    assert_holds(&scene, "b", "b\n");
    assert_succeeds(doubts_accept(scene.packer, &all, &scene.roots.guest, &error));
    assert_true(item_same(&all, &scene.roots.guest));
    assert_int_equal(doubts_of(scene.packs, &all).mode, 0);
    assert_holds(&scene, "b", "");
    assert_holds(&scene, "open", "ha");
}

static void the_last_version_that_was_read_whole_stands(unused_state)
{
    scoped_scene struct scene scene = {0};
    scene_serve("echo a >a; echo b >b");
    put_file(&scene, "a", 0644, "finished");
    put_doubted(&scene, CHANGES_BEING_WRITTEN, "b", "unfini");
    put_end(&scene);
    assert_selected(&scene, "~a ~b ");

    scene.stream.size = 0;
    put_doubted(&scene, CHANGES_DOUBTED, "a", "");
    put_doubted(&scene, CHANGES_DOUBTED, "b", "unfini");
    put_end(&scene);
    for (int reading = 0; reading < 2; reading++) {
        assert_selected(&scene, "~a ");
        assert_doubtful(&scene, "a b ");
        assert_holds(&scene, "a", "finished");
    }
}

static void a_directory_that_was_being_made_again_loses_nothing(unused_state)
{
    scoped_scene struct scene scene = {0};
    scene_serve("mkdir -p d/sub; echo 1 >d/one; echo 2 >d/sub/two; echo x >gone");
    put_whole(&scene, "d");
    put_doubted(&scene, CHANGES_DOUBTED, "one", "");
    put_doubt(&scene, CHANGES_DOUBTED);
    put_close(&scene);
    put_removed(&scene, "gone");
    put_doubt(&scene, CHANGES_DOUBTED);
    put_end(&scene);
    assert_selected(&scene, "-gone ");
    assert_doubtful(&scene, "d/one d/sub ");
}

static void put_object(struct scene *scene, const char *name, enum changes_doubt doubt)
{
    put_directory(scene, (char[]){name[0], name[1], '\0'});
    put_doubted(scene, doubt, name + 2, "bytes");
    put_close(scene);
}

static void a_reference_goes_back_to_its_last_whole_commit(unused_state)
{
    scoped_scene struct scene scene = {0};
    scene_serve("echo a >a");
    static const char *const values[] = {"", SECOND "\n", FIRST "\n"};
    for (size_t index = 0; index < ARRAY_LENGTH(values); index++) {
        scene.stream.size = 0;
        put_directory(&scene, ".git");
        put_doubted(&scene, CHANGES_DOUBTED, "HEAD", "ref: refs/top\n");
        put_directory(&scene, "logs");
        put_directory(&scene, "refs");
        put_file(&scene, "top", 0644, BEFORE " " FIRST " A\n" FIRST " " SECOND " A\n" SECOND " 44");
        put_close(&scene);
        put_close(&scene);
        put_directory(&scene, "objects");
        put_object(&scene, FIRST, CHANGES_SURE);
        put_object(&scene, SECOND, CHANGES_DOUBTED);
        put_close(&scene);
        put_directory(&scene, "refs");
        put_doubted(&scene, CHANGES_DOUBTED, "top", values[index]);
        put_close(&scene);
        put_close(&scene);
        put_end(&scene);
        scene_compare(&scene);
        assert_holds(&scene, ".git/HEAD", "ref: refs/top\n");
        assert_holds(&scene, ".git/refs/top", FIRST "\n");
        assert_int_equal(scene.comparison.doubtful.count, index < 2 ? 2 : 1);
    }
}

/* The guest deletes an object that a crash has emptied. */
static void a_commit_that_is_nowhere_is_not_whole(unused_state)
{
    scoped_scene struct scene scene = {0};
    scene_serve("echo a >a");
    put_directory(&scene, ".git");
    put_directory(&scene, "logs");
    put_directory(&scene, "refs");
    put_file(&scene, "top", 0644, BEFORE " " FIRST " A\n" FIRST " " SECOND " A\n");
    put_close(&scene);
    put_close(&scene);
    put_directory(&scene, "objects");
    put_object(&scene, FIRST, CHANGES_SURE);
    put_directory(&scene, "pack");
    put_file(&scene, "other.idx", 0644, "other names");
    put_close(&scene);
    put_close(&scene);
    put_directory(&scene, "refs");
    put_doubted(&scene, CHANGES_DOUBTED, "top", SECOND "\n");
    put_close(&scene);
    put_close(&scene);
    put_end(&scene);
    scene_compare(&scene);
    assert_holds(&scene, ".git/refs/top", FIRST "\n");
}

static void an_unknown_or_repeated_doubt_is_malformed(unused_state)
{
    struct error error;
    scoped_scene struct scene scene = {0};
    for (int repeated = 0; repeated < 2; repeated++) {
        scene.stream.size = 0;
        if (repeated)
            put_doubt(&scene, CHANGES_DOUBTED);
        put_doubted(&scene, repeated ? CHANGES_DOUBTED : CHANGES_DOUBTED + 1, "a", "x");
        put_end(&scene);
        assert_false(scene_load(&scene, &error));
        assert_non_null(strstr(error.message, "malformed"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(doubts_are_left_out_until_they_are_taken),
        scratch_test(the_last_version_that_was_read_whole_stands),
        scratch_test(a_directory_that_was_being_made_again_loses_nothing),
        scratch_test(a_reference_goes_back_to_its_last_whole_commit),
        scratch_test(a_commit_that_is_nowhere_is_not_whole),
        scratch_test(an_unknown_or_repeated_doubt_is_malformed),
    };
    return cmocka_run_group_tests(tests, scene_prepare_process, NULL);
}
