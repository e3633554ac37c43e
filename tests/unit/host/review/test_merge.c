/*
 * The three-way merge. From a base, the target becomes ./work and the other side ./other. Each
 * merge is made in both ways: into a tree, as a sync does, and into the directory, as an apply
 * does.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/unit/host/review/scene.h"
#include "vmm/host/review/files/text_merge.h"
#include "vmm/host/review/files/transaction.h"

/* `make F` writes 30 lines that no other file has, and `edit F N TEXT` adds to one of them. */
#define TOOLS                                                                                      \
    "make() { mkdir -p $(dirname $1); seq -f \"$1 line %%g\" 30 >$1; };"                           \
    "edit() { sed -i \"$2s/$/ $3/\" $1; };"

struct merger {
    struct scene scene;
    struct tree base, target, other;
    enum merge_manner manner;
    const char *uncertain; /* a path of the base, or NULL */
};

static void merger_clear(struct merger *merger)
{
    scene_clear(&merger->scene);
}

static struct tree pin(struct merger *merger, const char *directory)
{
    const struct item root = scene_pin(&merger->scene, directory);
    return (struct tree){merger->scene.packs, root};
}

static void pin_sides(struct merger *merger)
{
    struct error error;
    struct item item;
    scoped_edits struct edits edits = {0};
    merger->base = pin(merger, "base");
    merger->target = pin(merger, "work");
    merger->other = pin(merger, "other");
    scene_open_destination(&merger->scene);
    if (!merger->uncertain)
        return;
    assert_succeeds(
        packs_find(merger->base.packs, &merger->base.root, merger->uncertain, &item, &error));
    item.flags |= ITEM_UNCERTAIN;
    edits_add(&edits, merger->uncertain, &item);
    assert_succeeds(edits_apply(&edits, merger->scene.packer, &merger->base.root, &error));
}

static bool list_own_changes(void *context, struct comparison *changes, struct error *error)
{
    struct merger *merger = context;
    return comparison_make(changes, COMPARE_BASE_WITH_HOST, merger->scene.destination,
                           &merger->base, &merger->target, error);
}

/* Returns the verdicts, as in "conflict! settled* occupied# ". Allocated. */
static char *merge(struct merger *merger, bool into_tree)
{
    struct error error;
    struct scene *scene = &merger->scene;
    struct comparison *changes = &scene->comparison;
    comparison_clear(changes);
    merge_clear(&scene->merge);
    assert_succeeds(comparison_make(changes,
                                    into_tree ? COMPARE_BASE_WITH_HOST : COMPARE_BASE_WITH_GUEST,
                                    scene->destination, &merger->base, &merger->other, &error));
    selection_mark(&scene->selection, changes);
    scene->merge = (struct merge){.changes = changes,
                                  .destination = scene->destination,
                                  .guest = into_tree ? &merger->target : NULL,
                                  .manner = merger->manner,
                                  .packer = scene->packer,
                                  .list_own_changes = list_own_changes,
                                  .context = merger};
    assert_succeeds(merge_run(&scene->merge, &error));

    char *verdicts = text_copy("");
    for (size_t index = 0; index < changes->count; index++) {
        const struct change *change = &changes->changes[index];
        if (!change->conflict && !change->occupied)
            continue;
        scoped_free char *earlier = verdicts;
        const char *sign = change->occupied ? "#" : change->settled ? "*" : "!";
        verdicts = text_format("%s%s%s ", earlier, change->path, sign);
    }
    return verdicts;
}

/* Returns the target as the last merge leaves it. */
static struct item carry_out(struct merger *merger)
{
    struct error error;
    struct scene *scene = &merger->scene;
    if (!scene->merge.guest) {
        scoped_fd int lock = transaction_lock("applying", false, &error);
        assert_succeeds(lock >= 0 &&
                        transaction_apply("applying", "owner", scene->destination,
                                          &scene->merge.outcome, &error) &&
                        transaction_forget("applying", &error));
        return pin(merger, "work").root;
    }
    struct item root = merger->target.root;
    scoped_edits struct edits edits = {0};
    comparison_list_edits(&scene->merge.outcome, &edits);
    assert_succeeds(edits_apply(&edits, scene->packer, &root, &error));
    return root;
}

/* Four scripts. The last makes the result of the target; a conflict that is not settled leaves it.
 */
struct example {
    const char *base, *target, *other, *result;
    const char *verdicts;
    enum merge_manner manner;
    const char *uncertain;
};

#define MARKED(file, ours, theirs)                                                                 \
    "printf '<<<<<<< %s\\n" ours "\\n=======\\n" theirs "\\n>>>>>>> %s\\n' $1 $2 >" file

// clang-format off
static const struct example examples[] = {
    /* Contents. */
    {"make a", "edit a 1 x", "edit a 30 y", "edit a 30 y", .verdicts = ""},
    {"make a", "edit a 9 x", "edit a 9 x", "", .verdicts = ""},
    {"make a", "edit a 9 x; edit a 20 z", "edit a 9 x; edit a 1 y", "edit a 1 y", .verdicts = ""},
    {"make a", "edit a 9 x", "edit a 9 y", "", .verdicts = "a! "},
    {"make a", "edit a 9 x; edit a 1 z", "edit a 9 y", "sed -i 9s/x/y/ a", .verdicts = "a* ", MERGE_BY_FORCE},
    {"echo 0 >a", "echo 1 >a", "echo 2 >a", MARKED("a", "1", "2"), .verdicts = "a* ", MERGE_WITH_MARKERS},
    {"", "echo 1 >a", "echo 2 >a", MARKED("a", "1", "2"), .verdicts = "a* ", MERGE_WITH_MARKERS},
    {"", "make a", "make a", "", .verdicts = ""},
    {"make a; printf '\\0' >>a", "edit a 1 x", "edit a 29 y", "", .verdicts = "a! ", MERGE_WITH_MARKERS},
    {"make a; printf '\\0' >>a", "edit a 1 x", "edit a 29 y", "cp ../other/a .", .verdicts = "a* ", MERGE_BY_FORCE},
    /* Modes. */
    {"make a", "edit a 1 x", "chmod +x a", "chmod +x a", .verdicts = ""},
    {"make a", "chmod +x a", "edit a 1 y", "edit a 1 y", .verdicts = ""},
    {"make a; chmod +x a", "edit a 1 x", "chmod -x a; edit a 30 y", "chmod -x a; edit a 30 y", .verdicts = ""},
    {"printf '\\0' >a", "printf '\\0x' >a", "chmod +x a", "chmod +x a", .verdicts = ""},
    /* Deletions. */
    {"make a", "rm a", "rm a", "", .verdicts = ""},
    {"make a", "edit a 1 x", "rm a", "", .verdicts = "a! ", MERGE_WITH_MARKERS},
    {"make a", "edit a 1 x", "rm a", "rm a", .verdicts = "a* ", MERGE_BY_FORCE},
    {"make a", "rm a", "edit a 1 y", "", .verdicts = "a! "},
    {"make a", "rm a", "edit a 1 y", "cp ../other/a .", .verdicts = "a* ", MERGE_BY_FORCE},
    /* Types. */
    {"make a", "", "ln -sf b a", "ln -sf b a", .verdicts = ""},
    {"make a", "edit a 1 x", "ln -sf b a", "", .verdicts = "a! "},
    {"ln -s b a", "ln -sf c a", "ln -sf d a", "", .verdicts = "a! ", MERGE_WITH_MARKERS},
    {"make a", "", "rm a; make a/f", "rm a; make a/f", .verdicts = ""},
    {"make a", "rm a", "rm a; echo new >f; mkdir a; mv f a", "mkdir a; echo new >a/f", .verdicts = ""},
    {"make a", "edit a 1 x", "rm a; mkdir a; echo new >a/f", "", .verdicts = "a! "},
    {"make a", "edit a 1 x", "rm a; mkdir a; echo new >a/f", "rm a; cp -r ../other/a .", .verdicts = "a* ", MERGE_BY_FORCE},
    {"make a/f", "", "rm -r a; echo new >a", "rm -r a; echo new >a", .verdicts = ""},
    {"make a/f", "make a/g", "rm -r a; echo new >a", "rm a/f", .verdicts = "a# ", MERGE_BY_FORCE},
    {"make a", "rm a; mkdir a; echo new >a/f", "edit a 1 y", "", .verdicts = "a# "},
    {"make a", "rm a; mkdir a; echo new >a/f", "rm a", "", .verdicts = ""},
    {"make a/f", "rm -r a; echo new >a", "rm -r a", "", .verdicts = ""},
    {"make a/f", "rm -r a; echo new >a", "make a/g", "", .verdicts = "a/g# ", MERGE_BY_FORCE},
    {"", "make a", "make a/f", "", .verdicts = "a! "},
    /* Directories that one side deletes. */
    {"make d/e/f", "", "rm -r d", "rm -r d", .verdicts = ""},
    {"make d/e/f; make d/g", "make d/e/new", "rm -r d", "rm d/e/f d/g", .verdicts = ""},
    {"make d/e/f", "rm -r d", "make d/e/new; make d/e/next", "make d/e/new; make d/e/next", .verdicts = ""},
    {"make d/e/f", "rm -r d", "make d/g/new; make d/h", "make d/g/new; make d/h", .verdicts = ""},
    {"make d/f; make d/g", "edit d/f 1 x", "rm -r d", "rm d/g", .verdicts = "d/f! "},
    /* Renames. */
    {"make a", "mv a b", "edit a 30 y", "edit b 30 y", .verdicts = ""},
    {"make a", "edit a 1 x", "mv a b", "mv a b", .verdicts = ""},
    {"make a", "edit a 1 x; mv a b", "edit a 30 y; chmod +x a", "edit b 30 y; chmod +x b", .verdicts = ""},
    {"make a", "edit a 1 x", "mkdir d; edit a 30 y; mv a d", "mkdir d; edit a 30 y; mv a d", .verdicts = ""},
    {"make d/a", "mv d e", "edit d/a 30 y", "edit e/a 30 y", .verdicts = ""},
    {"make d/a", "edit d/a 1 x", "mv d e", "mv d e", .verdicts = ""},
    {"make a", "mv a b", "mv a b", "", .verdicts = ""},
    {"make a", "edit a 1 x; mv a b", "edit a 30 y; mv a b", "edit b 30 y", .verdicts = ""},
    {"make a", "mv a b", "edit a 30 y; mv a b", "edit b 30 y", .verdicts = ""},
    {"make a", "edit a 9 x; mv a b", "edit a 9 y", "", .verdicts = "a! "},
    {"make d/a", "edit d/a 9 x", "edit d/a 9 y; mv d/a b; rmdir d", "", .verdicts = "b! d/a! "},
    {"make a", "edit a 9 x", "edit a 9 y; mv a b", "rm a; cp ../other/b .", .verdicts = "b* ", MERGE_BY_FORCE},
    {"make a", "edit a 1 x", "rm a; make b; sed -i s/line/row/ b", "cp ../other/b .", .verdicts = "a! "},
    /* The sandbox may have built on another version than the base has. */
    {"make a", "edit a 1 x", "edit a 30 y", "", .verdicts = "a! ", .uncertain = "a"},
    {"make a", "edit a 1 x", "edit a 1 x", "", .verdicts = "", .uncertain = "a"},
    {"make a", "edit a 1 x", "rm a", "", .verdicts = "a! ", .uncertain = "a"},
    {"make a", "edit a 1 x", "edit a 30 y", "cp ../other/a .", .verdicts = "a* ", MERGE_BY_FORCE, "a"},
};
// clang-format on

static void lay_out(const struct example *example)
{
    shell(TOOLS "rm -rf ./*; mkdir base; (cd base\n%s\n); cp -a base work; cp -a base other;"
                "(cd work\n%s\n); (cd other\n%s\n)",
          example->base, example->target, example->other);
}

static bool goes_as_expected(const struct example *example)
{
    lay_out(example);
    scoped(merger_clear) struct merger merger = {.manner = example->manner,
                                                 .uncertain = example->uncertain};
    pin_sides(&merger);
    for (int into_tree = 1; into_tree >= 0; into_tree--) {
        shell(TOOLS "set %s; rm -rf result; cp -a work result; cd result; %s",
              into_tree ? MARKER_SANDBOX " " MARKER_HOST : MARKER_HOST " " MARKER_SANDBOX,
              example->result);
        const struct item expected = pin(&merger, "result").root;
        scoped_free char *verdicts = merge(&merger, into_tree);
        const struct item result = carry_out(&merger);
        if (text_equal(verdicts, example->verdicts) && item_same(&result, &expected))
            continue;
        print_error("from `%s`, `%s` into `%s` in a %s gave the verdicts '%s' and the %s files\n",
                    example->base, example->other, example->target,
                    into_tree ? "tree" : "directory", verdicts,
                    item_same(&result, &expected) ? "right" : "wrong");
        return false;
    }
    return true;
}

static void each_example_merges_both_ways(unused_state)
{
    size_t failures = 0;
    for (size_t index = 0; index < ARRAY_LENGTH(examples); index++)
        failures += !goes_as_expected(&examples[index]);
    assert_int_equal(failures, 0);
}

/* The host's version is the base's. Only the sandbox's may have been made of an older one. */
static void an_uncertain_base_protects_the_host_and_updates_the_guest(unused_state)
{
    lay_out(&(struct example){.base = "make a", .target = "", .other = "edit a 1 y"});
    scoped(merger_clear) struct merger merger = {.uncertain = "a"};
    pin_sides(&merger);
    scoped_free char *applied = merge(&merger, false);
    assert_string_equal(applied, "a! ");
    scoped_free char *synced = merge(&merger, true);
    assert_string_equal(synced, "");
    const struct item result = carry_out(&merger);
    assert_true(item_same(&result, &merger.other.root));
}

enum {
    SEEDS = 40,
    FILE_COUNT = 8,
};

enum fate {
    EDITED,
    DELETED,
    RENAMED,
    MADE_EXECUTABLE,
    MADE_A_LINK,
    GIVEN_A_NEIGHBOUR,
    FATE_COUNT = 12, /* the rest are edits and nothing, by turns */
};

/* Takes `more` over. */
static void add(char **script, char *more)
{
    scoped_free char *before = *script;
    scoped_free char *added = more;
    *script = text_format("%s%s\n", before ?: "", added);
}

static void add_fate(char **script, const char *path, unsigned fate, unsigned *dice)
{
    if (fate == EDITED || (fate == RENAMED && rand_r(dice) % 2) ||
        (fate > GIVEN_A_NEIGHBOUR && fate % 2)) {
        int line = 1 + rand_r(dice) % 30;
        add(script, text_format("edit %s %d %d", path, line, rand_r(dice) % 2));
    }
    if (fate == DELETED)
        add(script, text_format("rm %s", path));
    if (fate == RENAMED)
        add(script, text_format("mkdir -p new/$(dirname %1$s); mv %1$s new/%1$s", path));
    if (fate == MADE_EXECUTABLE)
        add(script, text_format("chmod +x %s", path));
    if (fate == MADE_A_LINK)
        add(script, text_format("ln -sf %d %s", rand_r(dice) % 2, path));
    if (fate == GIVEN_A_NEIGHBOUR)
        add(script, text_format("echo %d >%s.new", rand_r(dice) % 2, path));
}

/* Git finds a conflict in renaming a file that the other side no longer has. Here it is added. */
static bool parts_ways_with_git(unsigned fate, unsigned other)
{
    return fate == RENAMED && (other == DELETED || other == MADE_A_LINK);
}

static void lay_out_at_random(unsigned dice)
{
    static const char *const directories[] = {"", "d/", "d/e/", "g/"};
    scoped_free char *base = NULL;
    scoped_free char *target = text_copy("");
    scoped_free char *other = text_copy("");
    for (int index = 0; index < FILE_COUNT; index++) {
        scoped_free char *path =
            text_format("%sf%d", directories[rand_r(&dice) % ARRAY_LENGTH(directories)], index);
        unsigned ours = rand_r(&dice) % FATE_COUNT, theirs = rand_r(&dice) % FATE_COUNT;
        add(&base, text_format("make %s", path));
        if (parts_ways_with_git(ours, theirs) || parts_ways_with_git(theirs, ours))
            continue;
        add_fate(&target, path, ours, &dice);
        add_fate(&other, path, theirs, &dice);
    }
    lay_out(&(struct example){.base = base, .target = target, .other = other});
    shell("echo 'target:\n%sother:\n%s' >sides", target, other);
}

/* Leaves the result in ./merged, and the paths that conflict in ./conflicts. */
static void merge_with_git(void)
{
    shell("git init -q --bare --template= history; export GIT_DIR=$PWD/history;"
          "save() { cd $1; shift; rm -f $GIT_DIR/index; git --work-tree=. add -A;"
          "  git commit-tree -m side \"$@\" $(git write-tree); };"
          "base=$(save base); ours=$(save work -p $base); theirs=$(save other -p $base);"
          "mkdir merged; cd merged; export GIT_WORK_TREE=$PWD; rm $GIT_DIR/index;"
          "git reset -q --hard $ours;"
          "git -c merge.directoryRenames=false merge -q $theirs >/dev/null 2>&1 || test $? = 1;"
          "git diff --name-only --diff-filter=U | cut -d'~' -f1 >../conflicts");
}

/* Returns whether the merge was clean. */
static bool compare_with_git(unsigned seed)
{
    lay_out_at_random(seed);
    merge_with_git();
    scoped(merger_clear) struct merger merger = {0};
    pin_sides(&merger);
    scoped_free char *synced = merge(&merger, true);
    const struct item in_tree = carry_out(&merger);
    scoped_free char *applied = merge(&merger, false);
    const struct item in_directory = carry_out(&merger);
    assert_string_equal(synced, applied);
    assert_true(item_same(&in_tree, &in_directory));

    /* A file is known by its number, wherever it has gone. Those that conflict are left out. */
    shell(
        ": seed %u; numbers() { grep -o 'f[0-9]' | sort -u; };"
        "echo '%s' | numbers >ours; numbers <conflicts | diff ours - || { cat sides; exit 1; };"
        "for name in $(numbers <conflicts); do find work merged -name \"$name*\" -delete; done;"
        "find work merged -mindepth 1 -type d -empty -delete; diff -r --no-dereference work merged;"
        "test \"$(cd work; find -perm -100 | sort)\" = \"$(cd merged; find -perm -100 | sort)\"",
        seed, applied);
    return !*applied;
}

static void random_merges_agree_with_git(unused_state)
{
    unsigned clean = 0;
    for (unsigned seed = 1; seed <= SEEDS; seed++)
        clean += compare_with_git(seed);
    assert_in_range(clean, SEEDS / 10, SEEDS - SEEDS / 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(each_example_merges_both_ways),
        scratch_test(an_uncertain_base_protects_the_host_and_updates_the_guest),
        scratch_test(random_merges_agree_with_git),
    };
    return cmocka_run_group_tests(tests, scene_prepare_process, NULL);
}
