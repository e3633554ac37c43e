#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/unit/host/guest/script.h"
#include "tests/unit/unit.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/shared/protocol/tree.h"

struct sending {
    int socket;
    const char *path;
};

static void *send_tree(void *context)
{
    const struct sending *sending = context;
    struct error error;
    tree_send(sending->socket, sending->path, -1, &error);
    return NULL;
}

static bool copy(const char *source, const char *path, struct error *error)
{
    scoped_script struct script pair = {0};
    script_play(&pair);
    struct sending sending = {pair.guest, source};
    pthread_t sender;
    assert_int_equal(pthread_create(&sender, NULL, send_tree, &sending), 0);
    struct tree_destination destination = {.path = path, .source = source};
    bool received = tree_receive(pair.host, &destination, -1, error);
    shutdown(pair.host, SHUT_RDWR);
    pthread_join(sender, NULL);
    return received;
}

static struct stat status_of(const char *path)
{
    struct stat status;
    assert_return_code(lstat(path, &status), 0);
    return status;
}

static size_t count_entries(const char *path)
{
    struct error error;
    scoped_text_list struct text_list names = {0};
    assert_succeeds(files_list(path, &names, &error));
    return names.count;
}

static void a_tree_keeps_its_names_modes_times_and_links(unused_state)
{
    struct error error;
    assert_succeeds(files_make_directories("tree/inner/empty", &error));
    write_file("tree/inner/\xff\n name", "odd");
    write_file("tree/program", "");
    assert_return_code(chmod("tree/program", 04751), 0);
    assert_return_code(chmod("tree/inner", 0750), 0);
    assert_return_code(symlink("../nowhere", "tree/link"), 0);
    assert_return_code(mkfifo("tree/fifo", 0600), 0);
    const struct timespec times[] = {{1000, 5}, {1000, 5}};
    assert_return_code(utimensat(AT_FDCWD, "tree/inner", times, 0), 0);

    assert_succeeds(copy("tree", "copy", &error));
    assert_int_equal(count_entries("copy"), 3);
    assert_file_holds("copy/inner/\xff\n name", "odd");
    assert_true(S_ISDIR(status_of("copy/inner/empty").st_mode));
    assert_int_equal(status_of("copy/program").st_mode, S_IFREG | 0751);
    assert_int_equal(status_of("copy/inner").st_mode, S_IFDIR | 0750);
    assert_int_equal(status_of("copy/inner").st_mtim.tv_sec, 1000);
    char target[16] = {0};
    assert_int_equal(readlink("copy/link", target, sizeof target - 1), 10);
    assert_string_equal(target, "../nowhere");
}

static void a_large_file_with_holes_arrives_intact(unused_state)
{
    enum {
        SIZE = 3 << 20
    };
    struct error error;
    scoped_free uint8_t *bytes = allocate(SIZE, 1);
    for (size_t index = SIZE / 3; index < 2 * SIZE / 3; index++)
        bytes[index] = (uint8_t)(index % 253);
    assert_succeeds(files_replace("large", bytes, SIZE, DURABILITY_PROCESS, &error));
    assert_succeeds(copy("large", "copy", &error));
    scoped_writer struct wire_writer copied = {0};
    assert_succeeds(files_read("copy", SIZE + 1, &copied, &error));
    assert_int_equal(copied.size, SIZE);
    assert_memory_equal(copied.data, bytes, SIZE);
}

static void paths_follow_the_rules_of_cp(unused_state)
{
    struct error error;
    assert_succeeds(files_make_directories("tree", &error));
    assert_succeeds(files_make_directories("into", &error));
    write_file("tree/file", "new");
    write_file("old", "old");
    assert_succeeds(copy("tree/", "into", &error));
    assert_file_holds("into/tree/file", "new");
    assert_succeeds(copy("tree/.", "into", &error));
    assert_file_holds("into/file", "new");
    assert_succeeds(copy("tree", "fresh/", &error));
    assert_file_holds("fresh/file", "new");
    assert_succeeds(copy("tree/file", "old", &error));
    assert_file_holds("old", "new");

    assert_false(copy("tree", "old", &error));
    assert_mentions(&error, "Not a directory");
    assert_false(copy("old", "missing/", &error));
    assert_false(files_exist("missing"));
    assert_false(copy("absent", "into", &error));
    assert_mentions(&error, "cannot read absent");
}

static void add_entry(struct script *script, enum tree_message type, const char *name,
                      const char *target)
{
    scoped_writer struct wire_writer payload = {0};
    wire_put_text(&payload, name);
    wire_put_u16(&payload, 07755);
    wire_put_u64(&payload, 0);
    wire_put_u32(&payload, 0);
    wire_put_text(&payload, target);
    frame_put(&script->replies, type, payload.data, payload.size);
}

static void add_file(struct script *script, const char *name)
{
    add_entry(script, TREE_FILE, name, NULL);
    frame_put(&script->replies, TREE_DATA, "sent", 4);
    script_add_empty(script, TREE_CLOSE);
}

static void add_ending(struct script *script)
{
    script_add_empty(script, TREE_CLOSE);
    script_add_empty(script, TREE_END);
}

static bool receive(struct script *script, struct error *error)
{
    struct tree_destination destination = {.path = "copy", .source = "."};
    bool received = tree_receive(script_play_and_end(script), &destination, -1, error);
    script_clear(script);
    return received;
}

static void names_that_are_paths_are_refused(unused_state)
{
    char long_name[NAME_MAX + 2] = {0};
    memset(long_name, 'x', NAME_MAX + 1);
    const char *const names[] = {"", ".", "..", "../escaped", "inner/file", long_name};
    for (size_t index = 0; index < ARRAY_LENGTH(names); index++) {
        struct error error;
        struct script script = {0};
        add_entry(&script, TREE_DIRECTORY, "", NULL);
        add_file(&script, names[index]);
        add_ending(&script);
        assert_false(receive(&script, &error));
        assert_mentions(&error, "malformed");
        assert_int_equal(count_entries("."), 1);
        assert_int_equal(count_entries("copy"), 0);
    }
}

static void links_are_never_written_through(unused_state)
{
    struct error error;
    struct script script = {0};
    assert_succeeds(files_make_directories("outside", &error));
    assert_succeeds(files_make_directories("copy", &error));
    write_file("outside/file", "safe");
    assert_return_code(link("outside/file", "copy/hard"), 0);
    add_entry(&script, TREE_DIRECTORY, "", NULL);
    add_file(&script, "hard");
    add_entry(&script, TREE_SYMLINK, "soft", "../outside/file");
    add_file(&script, "soft");
    add_entry(&script, TREE_SYMLINK, "door", "../outside");
    add_entry(&script, TREE_DIRECTORY, "door", NULL);
    add_file(&script, "file");
    assert_false(receive(&script, &error));
    assert_mentions(&error, "door: Not a directory");
    assert_file_holds("outside/file", "safe");
    assert_file_holds("copy/soft", "sent");
    assert_int_equal(status_of("copy/hard").st_mode, S_IFREG | 0755);
}

static void a_link_from_an_earlier_copy_is_no_destination(unused_state)
{
    struct error error;
    struct script script = {0};
    assert_succeeds(files_make_directories("outside", &error));
    add_entry(&script, TREE_SYMLINK, "", "outside");
    script_add_empty(&script, TREE_END);
    assert_succeeds(receive(&script, &error));
    add_entry(&script, TREE_DIRECTORY, "", NULL);
    add_file(&script, "file");
    add_ending(&script);
    assert_false(receive(&script, &error));
    assert_int_equal(count_entries("outside"), 0);
}

static void a_tree_has_one_root_and_a_bounded_depth(unused_state)
{
    struct error error;
    struct script script = {0};
    add_entry(&script, TREE_DIRECTORY, "", NULL);
    script_add_empty(&script, TREE_CLOSE);
    add_file(&script, "sibling");
    assert_false(receive(&script, &error));
    assert_false(files_exist("sibling"));
    for (int depth = 0; depth <= TREE_DEPTH_LIMIT; depth++)
        add_entry(&script, TREE_DIRECTORY, depth ? "d" : "", NULL);
    assert_false(receive(&script, &error));
    assert_mentions(&error, "malformed");
}

static void a_file_cut_short_replaces_nothing(unused_state)
{
    struct error error;
    struct script script = {0};
    write_file("copy", "old");
    add_entry(&script, TREE_FILE, "", NULL);
    frame_put(&script.replies, TREE_DATA, "half", 4);
    assert_false(receive(&script, &error));
    assert_mentions(&error, "cut short");
    assert_file_holds("copy", "old");
    assert_int_equal(count_entries("."), 1);
}

static void a_tree_takes_no_more_space_than_its_limit(unused_state)
{
    static const char hole[4096];
    for (int entries = 0; entries < 2; entries++) {
        struct error error;
        scoped_script struct script script = {0};
        add_entry(&script, entries ? TREE_DIRECTORY : TREE_FILE, "", NULL);
        for (int count = 0; count < 10; count++) {
            if (entries) {
                add_entry(&script, TREE_SYMLINK, "link", "target");
            } else {
                frame_put(&script.replies, TREE_DATA, "x", 1);
                frame_put(&script.replies, TREE_DATA, hole, sizeof hole);
            }
        }
        add_ending(&script);
        struct tree_destination destination = {.path = "copy", .source = ".", .limit = 32 << 10};
        assert_false(tree_receive(script_play_and_end(&script), &destination, -1, &error));
        assert_int_equal(error.code, EFBIG);
        assert_int_equal(count_entries("."), entries);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_tree_keeps_its_names_modes_times_and_links),
        scratch_test(a_large_file_with_holes_arrives_intact),
        scratch_test(paths_follow_the_rules_of_cp),
        scratch_test(names_that_are_paths_are_refused),
        scratch_test(links_are_never_written_through),
        scratch_test(a_link_from_an_earlier_copy_is_no_destination),
        scratch_test(a_tree_has_one_root_and_a_bounded_depth),
        scratch_test(a_file_cut_short_replaces_nothing),
        scratch_test(a_tree_takes_no_more_space_than_its_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
