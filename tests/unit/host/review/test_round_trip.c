/* Random pairs of trees: `git apply` of the diff, and the apply itself, must both give the guest's.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/unit/host/review/scene.h"
#include "vmm/base/files.h"
#include "vmm/base/io.h"
#include "vmm/host/review/files/patch.h"
#include "vmm/host/review/files/report.h"

enum {
    ROUNDS = 40,
    DEPTH = 2,
};

/* The two trees share `common`, so they are alike except where one is `edited`. */
struct dice {
    unsigned common;
    unsigned *own;
    bool edited;
};

static unsigned roll(struct dice *dice, unsigned sides)
{
    unsigned value = rand_r(&dice->common);
    return (dice->edited && rand_r(dice->own) % 5 == 0 ? (unsigned)rand_r(dice->own) : value) %
           sides;
}

static void grow_file(struct dice *dice, const char *path)
{
    static const char *const pieces[] = {"line\n",          "other\n",    "\n",
                                         "dos\r\n",         "-- a/x\n",   "@@ -1 +1 @@\n",
                                         "\\ No newline\n", "\xff\033[m", " \t"};
    scoped_writer struct wire_writer contents = {0};
    unsigned kind = roll(dice, 6);
    for (unsigned count = kind == 0 ? 0 : roll(dice, 40); count > 0; count--) {
        const char *piece = pieces[roll(dice, ARRAY_LENGTH(pieces))];
        wire_put_raw(&contents, piece, strlen(piece) + (kind <= 2));
    }
    struct error error;
    scoped_fd int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, roll(dice, 3) ? 0644 : 0755);
    uint64_t hole = kind == 1 ? roll(dice, 3 * CHANGES_BLOCK_SIZE) : 0;
    assert_succeeds(io_write_at(fd, contents.data, contents.size, hole, &error));
}

static void grow_tree(struct dice *dice, const char *directory, int depth)
{
    static const char *const names[] = {"a",     "a.c",         "a b",        "new\nline",
                                        "q\"\\", "\033]0;\xff", "\xc3\xa9 \t"};
    assert_int_equal(mkdir(directory, 0755), 0);
    for (size_t index = 0; index < ARRAY_LENGTH(names); index++) {
        scoped_free char *path = path_join(directory, names[index]);
        unsigned kind = roll(dice, 8);
        struct dice inner = {rand_r(&dice->common), dice->own, dice->edited};
        /* A patch cannot hold an empty directory, so the first name is always there. */
        if (kind <= 1 && depth < DEPTH)
            grow_tree(&inner, path, depth + 1);
        else if (kind == 2)
            assert_int_equal(symlink(names[roll(&inner, ARRAY_LENGTH(names))], path), 0);
        else if (kind > 3 || index == 0)
            grow_file(&inner, path);
    }
}

static void ignore_note(const char *message)
{
    assert_null(strpbrk(message, "\033\n"));
}

static void write_patch(const struct comparison *comparison, bool escape)
{
    struct error error;
    FILE *stream = fopen("patch", "we");
    assert_non_null(stream);
    struct report report = {comparison, stream, escape, false, ignore_note, "settled"};
    assert_succeeds(report_patch(&report, &error));
    if (escape)
        report_summary(&report);
    report_notes(&report);
    assert_int_equal(fclose(stream), 0);
}

static void assert_same_tree(const char *first, const char *second)
{
    shell("diff -r --no-dereference %s %s; executables() { cd $1; find . -perm -100 | sort; };"
          "test \"$(executables %s)\" = \"$(executables %s)\"",
          first, second, first, second);
}

static void grow_branch(struct scene *scene, unsigned seed, unsigned own)
{
    shell("rm -rf upper; mkdir upper");
    grow_tree(&(struct dice){seed, &own, true}, "upper/top", 0);
    scene_send_whole(scene);
    scene_compare(scene);
}

static void play(unsigned seed)
{
    struct error error;
    shell("rm -rf work patched baseline; mkdir work");
    grow_tree(&(struct dice){.common = seed}, "work/top", 0);
    scene_serve("cp -a . ../patched");
    scoped_scene struct scene first = {0};
    grow_branch(&first, seed, 1000 + seed);
    write_patch(&first.comparison, true);
    shell("! LC_ALL=C grep -aq '[\001-\010\013-\037\377]' patch");
    write_patch(&first.comparison, false);
    shell("cd patched; git apply --allow-empty --whitespace=nowarn ../patch");
    assert_same_tree("patched", "upper");

    scoped_scene struct scene second = {0};
    grow_branch(&second, seed, 2000 + seed);
    scoped_comparison struct comparison between = {0};
    assert_succeeds(comparison_make(&between, COMPARE_GUESTS, second.destination,
                                    &(struct tree){first.packs, first.roots.guest},
                                    &(struct tree){second.packs, second.roots.guest}, &error));
    selection_mark(&second.selection, &between);
    write_patch(&between, false);
    shell("cd patched; git apply --allow-empty --whitespace=nowarn ../patch");
    assert_same_tree("patched", "upper");

    assert_succeeds(scene_apply(&second, false, &error));
    assert_same_tree("work", "upper");
    assert_selected(&second, "");
}

static void patches_and_applies_reproduce_the_branch(unused_state)
{
    for (unsigned seed = 1; seed <= ROUNDS; seed++)
        play(seed);
}

static void a_huge_sparse_file_costs_nothing(unused_state)
{
    scene_serve("mkdir -p ../upper/top; cd ../upper/top; truncate -s 500G disk; echo end >>disk");
    scoped_scene struct scene scene = {0};
    scene_send_whole(&scene);
    assert_in_range(scene.stream.size, 1, 200);
    scene_compare(&scene);
    write_patch(&scene.comparison, false);
    shell("grep -q '^Binary files' patch; mkdir patched; cd patched; ! git apply ../patch 2>&-");
    struct error error;
    assert_succeeds(scene_apply(&scene, false, &error));
    shell("test $(tail -c 4 work/top/disk) = end; test $(du -k work/top/disk | cut -f1) -lt 999");
    assert_selected(&scene, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(patches_and_applies_reproduce_the_branch),
        scratch_test(a_huge_sparse_file_costs_nothing),
    };
    return cmocka_run_group_tests(tests, scene_prepare_process, NULL);
}
