#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "tests/unit/host/review/scene.h"
#include "vmm/base/frame.h"

static void assert_rejected(struct scene *scene, const char *reason)
{
    struct error error;
    put_end(scene);
    assert_false(scene_load(scene, &error));
    assert_non_null(strstr(error.message, reason));
    scene->stream.size = 0;
}

static void names_that_spell_paths_are_rejected(unused_state)
{
    char long_name[NAME_MAX + 2] = {0};
    memset(long_name, 'n', NAME_MAX + 1);
    const char *names[] = {"", ".", "..", "../up", "/etc", "a/b", long_name};
    scoped_scene struct scene scene = {0};
    for (size_t index = 0; index < ARRAY_LENGTH(names); index++) {
        put_file(&scene, names[index], 0644, "x");
        assert_rejected(&scene, "malformed");
        put_removed(&scene, names[index]);
        assert_rejected(&scene, "malformed");
    }
}

static void a_name_cannot_be_both_a_link_and_a_directory(unused_state)
{
    scoped_scene struct scene scene = {0};
    for (int apart = 0; apart < 2; apart++) {
        put_link(&scene, "a", "/tmp");
        if (apart)
            put_removed(&scene, "b");
        put_directory(&scene, "a");
        put_file(&scene, "planted", 0644, "x");
        put_close(&scene);
        assert_rejected(&scene, "malformed");
    }
}

static void data_must_lie_within_its_file(unused_state)
{
    static const struct {
        uint64_t file_size, offset, block_size;
    } cases[] = {{4, 0, 5},
                 {4, 0, 3},
                 {4, 1, 3},
                 {0, 0, 0},
                 {4, CHANGES_BLOCK_SIZE, 4},
                 {4, UINT64_MAX - CHANGES_BLOCK_SIZE + 1, 4}};
    scoped_scene struct scene scene = {0};
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        put_entry(&scene, CHANGES_FILE, "a", 0644, cases[index].file_size, NULL);
        put_block(&scene, cases[index].offset, "12345", cases[index].block_size);
        assert_rejected(&scene, "malformed");
    }
    put_file(&scene, "a", 0644, "once");
    put_block(&scene, 0, "more", 4);
    assert_rejected(&scene, "malformed");
    put_link(&scene, "a", "b");
    put_block(&scene, 0, "b", 1);
    assert_rejected(&scene, "malformed");
}

static void nest(struct scene *scene, const char *name, int depth)
{
    for (int level = 0; level < depth; level++)
        put_directory(scene, name);
    for (int level = 0; level < depth; level++)
        put_close(scene);
}

static void structure_and_sizes_are_bounded(unused_state)
{
    scoped_scene struct scene scene = {0};
    nest(&scene, "d", 100000);
    assert_rejected(&scene, "malformed");
    nest(&scene, "a-name-of-more-than-forty-bytes-in-length", 100);
    assert_rejected(&scene, "too long");
    put_entry(&scene, CHANGES_FILE, "a", 0644, UINT64_MAX, NULL);
    assert_rejected(&scene, "tebibyte");
    put_link(&scene, "a", "");
    assert_rejected(&scene, "malformed");
    put_entry(&scene, CHANGES_WANTED + 1, "device", 0666, 0, NULL);
    assert_rejected(&scene, "malformed");
    put_directory(&scene, "unclosed");
    assert_rejected(&scene, "malformed");
    put_close(&scene);
    assert_rejected(&scene, "malformed");
}

static void damage_anywhere_is_rejected_or_harmless(unused_state)
{
    scene_serve("mkdir d; echo old >d/f; echo old >g");
    scoped_scene struct scene scene = {0};
    put_whole(&scene, "d");
    put_file(&scene, "f", 0755, "new\n");
    put_link(&scene, "l", "../g");
    put_close(&scene);
    put_removed(&scene, "g");
    put_end(&scene);
    struct error error;
    size_t size = scene.stream.size, accepted = 0;
    for (scene.stream.size = 0; scene.stream.size < size; scene.stream.size++)
        assert_false(scene_load(&scene, &error));
    for (size_t bit = 0; bit < 8 * size; bit++) {
        scene.stream.data[bit / 8] ^= 1 << bit % 8;
        if (scene_load(&scene, &error)) {
            scene_compare(&scene);
            accepted++;
        }
        scene.stream.data[bit / 8] ^= 1 << bit % 8;
    }
    assert_in_range(accepted, 1, 8 * size - 1);
}

static struct item find(struct scene *scene, const char *path)
{
    struct error error;
    struct item item;
    assert_succeeds(packs_find(scene->packs, &scene->roots.guest, path, &item, &error));
    return item;
}

/* Returns whether the host has the bytes of a file of which the guest sends only the stamp. */
static bool is_in_stock(struct scene *scene, uint64_t stamp, uint64_t size)
{
    struct error error;
    scene->stream.size = 0;
    scene->stamp = stamp;
    put_entry(scene, CHANGES_WITHHELD, "moved", 0755, size, NULL);
    put_end(scene);
    assert_succeeds(scene_load(scene, &error));
    const struct item item = find(scene, "moved");
    scoped_writer struct wire_writer contents = {0};
    if (item.flags & ITEM_UNFETCHED)
        return false;
    assert_succeeds(packs_load(scene->packs, &item, &contents, &error));
    assert_string_equal((char *)contents.data, "text");
    assert_int_equal(item.mode, S_IFREG | 0755);
    return true;
}

static void only_a_settled_stamp_stands_for_its_bytes(unused_state)
{
    static const struct {
        uint64_t stamp, size;
        bool settled, known;
    } cases[] = {
        {7, 4, true, true}, {7, 4, false, false}, {8, 4, true, false}, {7, 5, true, false}};
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        struct error error;
        scoped_scene struct scene scene = {.stamp = 7, .settled = cases[index].settled};
        put_file(&scene, "file", 0644, "text");
        put_end(&scene);
        assert_succeeds(scene_load(&scene, &error));
        for (int again = 0; again < 2; again++)
            assert_int_equal(is_in_stock(&scene, cases[index].stamp, cases[index].size),
                             cases[index].known);
    }
}

static void put_state(struct scene *scene, size_t shortfall)
{
    scoped_writer struct wire_writer payload = {0};
    wire_put_u64(&payload, 9);
    wire_put_u32(&payload, 1000);
    wire_put_u32(&payload, 100);
    frame_put(&scene->stream, CHANGES_STATE, payload.data, payload.size - shortfall);
}

static void the_state_comes_first_and_whole(unused_state)
{
    struct error error;
    scoped_scene struct scene scene = {0};
    put_state(&scene, 1);
    assert_rejected(&scene, "malformed");
    put_removed(&scene, "\001");
    put_state(&scene, 0);
    assert_rejected(&scene, "malformed");
    put_state(&scene, 0);
    put_end(&scene);
    assert_succeeds(scene_load(&scene, &error));
    assert_memory_equal(&scene.state, (&(struct overlay_state){9, 1000, 100}), sizeof scene.state);
}

static void assert_not_received(struct scene *scene, uint64_t limit, const char *reason)
{
    struct error error;
    scene->limit = limit;
    assert_false(scene_load(scene, &error));
    assert_non_null(strstr(error.message, reason));
}

static void receiving_stops_at_a_limit_or_a_failure(unused_state)
{
    scoped_scene struct scene scene = {0};
    put_file(&scene, "a", 0644, "text");
    assert_not_received(&scene, 1000, "cut short");
    assert_not_received(&scene, 50, "more than");
    scoped_writer struct wire_writer text = {0};
    wire_put_text(&text, "bad\033[2J");
    frame_put(&scene.stream, CHANGES_FAILED, text.data, text.size);
    assert_not_received(&scene, 1000, "bad\\x1b[2J");
}

static void a_refreshed_index_is_not_worth_keeping(unused_state)
{
    shell("mkdir -p upper/.git upper/copied/up; echo x >upper/.git/index");
    scoped_fd int upper = open("upper", O_RDONLY | O_CLOEXEC);
    assert_false(changes_exist(upper));
    shell("touch upper/copied/up/index");
    assert_true(changes_exist(upper));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(names_that_spell_paths_are_rejected),
        scratch_test(a_name_cannot_be_both_a_link_and_a_directory),
        scratch_test(data_must_lie_within_its_file),
        scratch_test(structure_and_sizes_are_bounded),
        scratch_test(damage_anywhere_is_rejected_or_harmless),
        scratch_test(only_a_settled_stamp_stands_for_its_bytes),
        scratch_test(the_state_comes_first_and_whole),
        scratch_test(receiving_stops_at_a_limit_or_a_failure),
        scratch_test(a_refreshed_index_is_not_worth_keeping),
    };
    return cmocka_run_group_tests(tests, scene_prepare_process, NULL);
}
