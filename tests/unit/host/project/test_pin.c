#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/unit/unit.h"
#include "vmm/host/project/pin.h"

/* Pins of ./project into ./packs. */
struct rig {
    struct packs *packs;
    struct path_rule_lists lists;
    struct text_list hidden;
    struct item root;
    bool whole;

    /* Run when the walk has come to so many files. */
    const char *meanwhile;
    uint64_t meanwhile_at;
    bool cancels;

    /* Of the last pin. */
    uint64_t bytes_read;
    bool has_written;
};

static void rig_open(struct rig *rig, const char *script)
{
    scoped_free char *whole = text_format("mkdir packs project; cd project; %s", script);
    scratch_shell(whole);
    struct error error;
    rig->packs = packs_open("packs", &error);
}

static void rig_close(struct rig *rig)
{
    packs_cleanup(&rig->packs);
    path_rule_lists_clear(&rig->lists);
    text_list_clear(&rig->hidden);
}

#define scoped_rig scoped(rig_close)

static bool progress(void *context, uint64_t files, uint64_t bytes_read)
{
    struct rig *rig = context;
    rig->bytes_read = bytes_read;
    if (rig->meanwhile && files >= rig->meanwhile_at)
        scratch_shell(take_pointer(&rig->meanwhile));
    return !rig->cancels;
}

static bool try_pin(struct rig *rig, const char *path, struct item *item, struct error *error)
{
    scoped_free char *directory = realpath("project", NULL);
    scoped(path_rules_cleanup) struct path_rules *rules = path_rules_create(&rig->lists, error);
    scoped(packer_cleanup) struct packer *packer = packer_create(rig->packs);
    const struct pin_request request = {.directory = directory,
                                        .rules = rules,
                                        .hidden_paths = &rig->hidden,
                                        .whole = rig->whole,
                                        .progress = progress,
                                        .context = rig};
    rig->bytes_read = 0;
    bool pinned = pin_path(packer, &request, path, item, error);
    rig->has_written = packer_has_written(packer);
    return pinned;
}

static void pin(struct rig *rig)
{
    struct error error;
    assert_succeeds(try_pin(rig, "", &rig->root, &error));
}

static struct item find(const struct rig *rig, const char *path)
{
    struct item item;
    struct error error;
    assert_succeeds(packs_find(rig->packs, &rig->root, path, &item, &error));
    return item;
}

struct description {
    struct packs *packs;
    struct wire_writer text;
};

static bool describe(void *context, const char *path, const struct item *item, struct error *error)
{
    struct description *description = context;
    scoped_writer struct wire_writer contents = {0};
    if (S_ISDIR(item->mode))
        return true;
    if (!packs_load(description->packs, item, &contents, error))
        return false;
    scoped_free char *word = text_format("%s=%s ", path, (char *)contents.data);
    wire_put_raw(&description->text, word, strlen(word));
    return true;
}

/* All but the directories, as in "a=text b/c=more ". */
static void assert_pinned(const struct rig *rig, const char *expected)
{
    struct description description = {.packs = rig->packs};
    struct error error;
    assert_succeeds(packs_walk(rig->packs, &rig->root, describe, &description, &error));
    scoped_writer struct wire_writer text = description.text;
    wire_put_u8(&text, 0);
    assert_string_equal((char *)text.data, expected);
}

/* Until no file is too young to be trusted. */
static void settle(struct rig *rig, const char *youngest)
{
    for (pin(rig); find(rig, youngest).flags & ITEM_RACY; pin(rig))
        usleep(10000);
}

static void a_second_pin_reads_and_stores_only_what_changed(unused_state)
{
    scoped_rig struct rig rig = {0};
    rig_open(&rig, "mkdir -p in/empty; mkfifo pipe; ln -s /etc/passwd link; printf one >in/a;"
                   "printf three >z");
    settle(&rig, "z");
    assert_pinned(&rig, "in/a=one link=/etc/passwd z=three ");
    assert_true(S_ISDIR(find(&rig, "in/empty").mode));
    const struct item first = rig.root, inner = find(&rig, "in"), last = find(&rig, "z");
    pin(&rig);
    assert_int_equal(rig.bytes_read, 0);
    assert_false(rig.has_written);
    assert_memory_equal(&first, &rig.root, sizeof first);

    scratch_shell("mv project/z project/y");
    pin(&rig);
    assert_int_equal(rig.bytes_read % last.size, 0);
    assert_int_equal(find(&rig, "y").pack, last.pack);
    assert_int_equal(find(&rig, "in").pack, inner.pack);
    rig.root = first;
    scratch_shell("rm -r project");
    assert_pinned(&rig, "in/a=one link=/etc/passwd z=three ");
}

static void an_edit_that_keeps_size_and_time_is_seen(unused_state)
{
    scoped_rig struct rig rig = {0};
    rig_open(&rig, "printf one >a; touch -d @1 a");
    settle(&rig, "a");
    scratch_shell("printf two >project/a; touch -d @1 project/a");
    pin(&rig);
    assert_pinned(&rig, "a=two ");
}

static void a_racy_file_is_read_again(unused_state)
{
    scoped_rig struct rig rig = {0};
    rig_open(&rig, "printf one >a");
    struct item item = {0};
    struct error error;
    /* On a busy host it may have aged by the time that it is read. */
    while (!(item.flags & ITEM_RACY)) {
        assert_int_equal(truncate("project/a", 3) | chmod("project/a", 0644), 0);
        assert_succeeds(try_pin(&rig, "a", &item, &error));
    }
    assert_succeeds(try_pin(&rig, "a", &item, &error));
    assert_true(rig.bytes_read >= 3);
    assert_false(rig.has_written);
}

static void what_is_denied_is_left_out_under_every_name(unused_state)
{
    scoped_rig struct rig rig = {0};
    rig_open(&rig, "mkdir keys; printf SECRET | tee z.pem >keys/inner; ln z.pem alias;"
                   "ln keys/inner other; printf fine >twin; ln twin twin2");
    text_list_add(&rig.lists.deny, "*.pem");
    text_list_add(&rig.lists.deny, "/keys");
    settle(&rig, "twin2");
    assert_pinned(&rig, "twin=fine twin2=fine ");
    assert_true(find(&rig, "twin").flags & ITEM_SHARED_INODE);
    scratch_shell("test $(cat packs/* | grep -ac SECRET) = 0; mv project/twin2 project/twin.pem");
    pin(&rig);
    assert_pinned(&rig, "");
}

static void hidden_directories_are_left_out_by_any_route(unused_state)
{
    scoped_rig struct rig rig = {0};
    rig_open(&rig, "mkdir -p in/state/keys; printf SECRET >in/state/keys/key; printf fine >in/a;"
                   "ln -s in/state door; ln -s project/in ../shortcut");
    text_list_add(&rig.hidden, "shortcut/state");
    pin(&rig);
    assert_pinned(&rig, "door=in/state in/a=fine ");
    static const char *const paths[] = {"in/state", "in/state/keys", "in/state/keys/key",
                                        "door/keys/key"};
    for (size_t index = 0; index < ARRAY_LENGTH(paths); index++) {
        struct item item = {0};
        struct error error;
        assert_succeeds(try_pin(&rig, paths[index], &item, &error));
        assert_int_equal(item.mode, 0);
    }
}

static void the_users_files_are_not_touched(unused_state)
{
    scoped_rig struct rig rig = {0};
    rig_open(&rig, "seq 1000000 >large; seq 200000 >medium; truncate -s 65M huge;"
                   "stat -c '%n %h %y %z' . * >../before");
    pin(&rig);
    assert_int_equal(find(&rig, "huge").flags, ITEM_THROUGH);
    rig.whole = true;
    pin(&rig);
    assert_int_equal(find(&rig, "huge").size, 65 << 20);
    scratch_shell("cd project; stat -c '%n %h %y %z' . * | cmp - ../before");
}

static void a_change_during_the_walk_gives_no_mixed_tree(unused_state)
{
    static const char *const cases[][2] = {
        {"cd project; printf new | tee a/file >z/file", "a/file=new z/file=new "},
        {"cd project; mv z/file a/moved", "a/file=old a/moved=old "},
        {"cd project; mv a/file z/moved", "z/file=old z/moved=old "},
        {"cd project; mv z a", "a/file=old a/z/file=old "},
        {"cd project; rm -r a z; printf new >z", "z=new "},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        scoped_rig struct rig rig = {.meanwhile = cases[index][0], .meanwhile_at = 1};
        scratch_shell("rm -rf packs project");
        rig_open(&rig, "mkdir a z; printf old | tee a/file >z/file; sleep 0.05");
        pin(&rig);
        assert_pinned(&rig, cases[index][1]);
    }
}

static void a_pin_can_be_cancelled(unused_state)
{
    scoped_rig struct rig rig = {.cancels = true};
    rig_open(&rig, "touch a");
    struct error error;
    assert_false(try_pin(&rig, "", &rig.root, &error));
    assert_int_equal(error.code, ECANCELED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_second_pin_reads_and_stores_only_what_changed),
        scratch_test(an_edit_that_keeps_size_and_time_is_seen),
        scratch_test(a_racy_file_is_read_again),
        scratch_test(what_is_denied_is_left_out_under_every_name),
        scratch_test(hidden_directories_are_left_out_by_any_route),
        scratch_test(the_users_files_are_not_touched),
        scratch_test(a_change_during_the_walk_gives_no_mixed_tree),
        scratch_test(a_pin_can_be_cancelled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
