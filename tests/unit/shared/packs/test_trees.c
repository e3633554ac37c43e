/* Trees in packs, against a model that keeps every possible path in an array. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/unit/unit.h"
#include "vmm/base/files.h"
#include "vmm/base/path.h"
#include "vmm/shared/packs/edits.h"
#include "vmm/shared/packs/holdings.h"

/* '-' sorts before '/', so strcmp's order of these paths is not that of their names. */
static const char *const names[] = {"a", "a-b", "b"};

enum {
    WIDTH = ARRAY_LENGTH(names),
    /* Node 0 is the root, and the children of n are WIDTH * n + 1 and on. */
    NODES = 1 + WIDTH + WIDTH * WIDTH + WIDTH * WIDTH * WIDTH,
    ROUNDS = 60,
};

struct model {
    struct node {
        uint32_t mode;
        int contents;
    } nodes[NODES];
};

static int parent_of(int node)
{
    return (node - 1) / WIDTH;
}

static char *path_of(int node)
{
    if (node == 0)
        return text_copy("");
    scoped_free char *parent = path_of(parent_of(node));
    return path_join(parent, names[(node - 1) % WIDTH]);
}

static int node_at(const char *path)
{
    for (int node = 0; node < NODES; node++) {
        scoped_free char *other = path_of(node);
        if (text_equal(path, other))
            return node;
    }
    fail_msg("%s was never made", path);
    return 0;
}

static void make_contents(int contents, struct wire_writer *bytes)
{
    static const size_t sizes[] = {0, 1, 100, ITEM_BLOCK_SIZE, 3 * ITEM_BLOCK_SIZE + 5};
    size_t size = sizes[contents % ARRAY_LENGTH(sizes)];
    uint8_t *data = memset(wire_extend(bytes, size + 1), 0, size + 1);
    bytes->size--;
    /* All else is zeros, so there are holes before it, after it, or both. */
    if (size > 0)
        data[(size_t)contents * 40503 % size] = contents + 1;
}

static void model_set(struct model *model, int node, struct node value)
{
    model->nodes[node] = value;
    for (int child = WIDTH * node + 1; child <= WIDTH * node + WIDTH && child < NODES; child++)
        model_set(model, child, (struct node){0});
}

static void edit_at_random(struct packer *packer, struct model *model, struct item *root,
                           unsigned *seed)
{
    static const uint32_t modes[] = {0, S_IFDIR | 0755, S_IFREG | 0644, S_IFREG | 0755, S_IFLNK};
    scoped_edits struct edits edits = {0};
    struct node wanted[NODES];
    bool edited[NODES] = {0};
    struct error error;
    for (int count = 1 + rand_r(seed) % 5; count > 0; count--) {
        int node = 1 + rand_r(seed) % (NODES - 1);
        struct item item = {.mode = modes[rand_r(seed) % ARRAY_LENGTH(modes)]};
        wanted[node] = (struct node){item.mode, 0};
        edited[node] = true;
        if (item.mode && !S_ISDIR(item.mode)) {
            scoped_writer struct wire_writer bytes = {0};
            wanted[node].contents = rand_r(seed) % 20;
            make_contents(wanted[node].contents, &bytes);
            assert_succeeds(packer_put_bytes(packer, bytes.data, bytes.size, &item, &error));
        }
        scoped_free char *path = path_of(node);
        edits_add(&edits, path, &item);
    }
    assert_succeeds(edits_apply(&edits, packer, root, &error));

    for (int node = 1; node < NODES; node++) {
        if (!edited[node])
            continue;
        model_set(model, node, wanted[node]);
        for (int above = node; wanted[node].mode && above > 0;) {
            above = parent_of(above);
            model->nodes[above] = (struct node){S_IFDIR | 0755, 0};
        }
    }
}

static void assert_holds(struct packs *packs, const struct item *root, const struct model *model)
{
    for (int node = 0; node < NODES; node++) {
        scoped_free char *path = path_of(node);
        scoped_writer struct wire_writer expected = {0}, found = {0};
        struct item item;
        struct error error;
        assert_succeeds(packs_find(packs, root, path, &item, &error));
        assert_int_equal(item.mode, model->nodes[node].mode);
        if (!item.mode || S_ISDIR(item.mode))
            continue;
        make_contents(model->nodes[node].contents, &expected);
        assert_succeeds(packs_load(packs, &item, &found, &error));
        assert_int_equal(found.size, expected.size);
        assert_int_equal(memcmp(found.data, expected.data, found.size), 0);
        assert_true(digest_equal(item.digest, digest_of_bytes(found.data, found.size)));
    }
}

static bool model_differs(const struct model *first, const struct model *second, int node)
{
    const struct node *one = &first->nodes[node], *other = &second->nodes[node];
    bool both_empty = one->contents % 5 == 0 && other->contents % 5 == 0;
    bool differs = one->mode != other->mode || (one->contents != other->contents && !both_empty);
    for (int child = WIDTH * node + 1; child <= WIDTH * node + WIDTH && child < NODES; child++)
        differs |= model_differs(first, second, child);
    return differs;
}

static bool note_difference(void *paths, const char *path, const struct item *first,
                            const struct item *second, struct error *error)
{
    (void)first, (void)second, (void)error;
    text_list_add(paths, path);
    return true;
}

static void assert_differences(struct packs *packs, const struct item roots[2],
                               const struct model models[2])
{
    scoped_text_list struct text_list paths = {0};
    struct error error;
    assert_succeeds(
        packs_walk_differences(packs, &roots[0], &roots[1], note_difference, &paths, &error));
    size_t expected = 0;
    for (int node = 1; node < NODES; node++)
        expected += model_differs(&models[0], &models[1], node);
    assert_int_equal(paths.count, expected);
    for (size_t index = 0; index < paths.count; index++) {
        assert_true(model_differs(&models[0], &models[1], node_at(paths.items[index])));
        assert_true(index == 0 || path_compare(paths.items[index - 1], paths.items[index]) < 0);
    }
}

static bool is_not_b(void *context, const char *path)
{
    (void)context;
    return !text_equal(path_last_name(path), "b");
}

static void assert_copies(struct packs *from, struct item root, struct model model)
{
    struct error error;
    assert_succeeds(files_remove_tree("copy", &error) && files_make_directories("copy", &error));
    scoped(packs_cleanup) struct packs *packs = packs_open("copy", &error);
    scoped(packer_cleanup) struct packer *packer = packer_create(packs);
    struct item whole = root;
    assert_succeeds(pack_copy_tree(packer, from, NULL, NULL, &whole, &error) &&
                    pack_copy_tree(packer, from, is_not_b, NULL, &root, &error));
    assert_holds(packs, &whole, &model);
    for (int node = WIDTH; node < NODES; node += WIDTH)
        model_set(&model, node, (struct node){0});
    assert_holds(packs, &root, &model);
}

static void run_model(unsigned seed)
{
    struct model models[2] = {0};
    struct item roots[2] = {{.mode = S_IFDIR | 0755}};
    models[0].nodes[0].mode = roots[0].mode;
    scratch_shell("rm -rf packs; mkdir packs");
    for (int round = 0; round < ROUNDS; round++) {
        struct error error;
        scoped(packs_cleanup) struct packs *packs = packs_open("packs", &error);
        scoped(packer_cleanup) struct packer *packer = packer_create(packs);
        assert_holds(packs, &roots[0], &models[0]);
        models[1] = models[0];
        roots[1] = roots[0];
        if (rand_r(&seed) % 2)
            packer_share_with(packer, &roots[0]);
        edit_at_random(packer, &models[0], &roots[0], &seed);
        assert_holds(packs, &roots[1], &models[1]);
        assert_differences(packs, roots, models);
        if (round % 10 == 0)
            assert_copies(packs, roots[0], models[0]);

        const struct item before = roots[0];
        scoped_pack_holdings struct pack_holdings holdings = {0};
        assert_succeeds(pack_holdings_compact(&holdings, packs, &roots[0], &error));
        pack_holdings_prune(&holdings, packs);
        scoped_text_list struct text_list present = {0};
        assert_succeeds(files_list("packs", &present, &error));
        assert_true(item_same(&before, &roots[0]));
        assert_int_equal(present.count, holdings.count);
        assert_true(present.count <= 16);
    }
}

static void edits_agree_with_a_model(unused_state)
{
    for (unsigned seed = 1; seed <= 12; seed++)
        run_model(seed);
}

struct bench {
    struct packs *packs;
    struct packer *packer;
    struct item root;
};

static struct bench bench_open(void)
{
    struct error error;
    scratch_shell("mkdir -p packs");
    struct packs *packs = packs_open("packs", &error);
    return (struct bench){packs, packer_create(packs), {.mode = S_IFDIR | 0755}};
}

static void bench_close(struct bench *bench)
{
    packer_cleanup(&bench->packer);
    packs_cleanup(&bench->packs);
}

static void bench_set(struct bench *bench, const char *path, struct item item)
{
    scoped_edits struct edits edits = {0};
    struct error error;
    edits_add(&edits, path, &item);
    assert_succeeds(edits_apply(&edits, bench->packer, &bench->root, &error));
}

static struct item bench_find(struct bench *bench, const char *path)
{
    struct item item;
    struct error error;
    assert_succeeds(packs_find(bench->packs, &bench->root, path, &item, &error));
    return item;
}

/* Of the host's file at the same path. */
static struct item bench_store(struct bench *bench, const char *path)
{
    scoped_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct item item = {.mode = S_IFREG | 0644, .size = lseek(fd, 0, SEEK_END)};
    struct error error;
    assert_succeeds(packer_put_file(bench->packer, fd, &item, &error));
    bench_set(bench, path, item);

    scoped_blocks struct blocks original = blocks_of_file(fd, 0, item.size), stored = {0};
    bool equal = false;
    assert_succeeds(packs_blocks(bench->packs, &item, &stored, &error));
    assert_true(blocks_compare(&original, &stored, &equal) && equal);
    return item;
}

static void holes_cost_nothing_and_equal_files_are_stored_once(unused_state)
{
    scoped(bench_close) struct bench bench = bench_open();
    scratch_shell("truncate -s 100G huge; echo middle >>huge; truncate -s 200G huge;"
                  "seq 1000000 | tee large >large2; seq 100 | tee small >small2;"
                  "head -c 5M /dev/zero >zeros; truncate -s 5M hole");
    packer_share_with(bench.packer, &bench.root);
    bench_store(&bench, "huge");
    static const char *const twins[][2] = {
        {"large", "large2"}, {"small", "small2"}, {"zeros", "hole"}};
    for (size_t index = 0; index < ARRAY_LENGTH(twins); index++) {
        struct item first = bench_store(&bench, twins[index][0]);
        struct item second = bench_store(&bench, twins[index][1]);
        assert_memory_equal(&first, &second, sizeof first);
    }
    scoped_pack_holdings struct pack_holdings holdings = {0};
    struct error error;
    assert_succeeds(pack_holdings_compact(&holdings, bench.packs, &bench.root, &error));
    pack_holdings_prune(&holdings, bench.packs);
    scratch_shell("test $(du -sk packs | cut -f1) -lt 8000");
}

static void a_pack_that_is_mostly_unused_is_replaced(unused_state)
{
    scoped(bench_close) struct bench bench = bench_open();
    scratch_shell("seq 400000 >file");
    for (int version = 0; version < 12; version++)
        bench_store(&bench, "file");
    scoped_pack_holdings struct pack_holdings holdings = {0};
    struct error error;
    assert_succeeds(pack_holdings_compact(&holdings, bench.packs, &bench.root, &error));
    pack_holdings_prune(&holdings, bench.packs);
    scratch_shell("test $(du -sk packs | cut -f1) -lt 3000");
}

static void a_directory_that_is_read_through_records_what_is_known(unused_state)
{
    scoped(bench_close) struct bench bench = bench_open();
    bench_set(&bench, "target", (struct item){.mode = S_IFDIR | 0755, .flags = ITEM_THROUGH});
    bench_set(&bench, "target/debug/gone", (struct item){0});
    bench_set(&bench, "target/debug/made", (struct item){.mode = S_IFREG | 0644});
    assert_int_equal(bench_find(&bench, "target/debug").flags, ITEM_THROUGH);
    assert_int_equal(bench_find(&bench, "target/debug/other/file").flags, ITEM_THROUGH);
    assert_int_equal(bench_find(&bench, "target/debug/gone").flags, 0);
    assert_int_equal(bench_find(&bench, "target/debug/gone/file").flags, 0);
    assert_int_equal(bench_find(&bench, "target/debug/made").mode, S_IFREG | 0644);
    assert_int_equal(bench_find(&bench, "elsewhere").flags, 0);
}

static bool read_item(void *packs, const char *path, const struct item *item, struct error *error)
{
    (void)path;
    scoped_writer struct wire_writer contents = {0};
    return S_ISDIR(item->mode) || item->size > 1 << 20 || packs_load(packs, item, &contents, error);
}

/* The sanitizers are the judge. */
static void damage_gives_errors_or_wrong_bytes_and_no_worse(unused_state)
{
    scoped(bench_close) struct bench bench = bench_open();
    struct model model = {0};
    unsigned seed = 1;
    for (int round = 0; round < 10; round++)
        edit_at_random(bench.packer, &model, &bench.root, &seed);
    scoped_free char *path = path_join("packs", pack_name_of(bench.root.pack).text);
    scoped_writer struct wire_writer sound = {0};
    struct error error;
    assert_succeeds(files_read(path, 1 << 20, &sound, &error));

    int refused = 0;
    for (int trial = 0; trial < 2000; trial++) {
        scoped_writer struct wire_writer bytes = {0};
        wire_put_raw(&bytes, sound.data, sound.size);
        for (int count = 0; count < 30; count++)
            bytes.data[rand_r(&seed) % bytes.size] = rand_r(&seed);
        size_t size = trial % 10 ? bytes.size : rand_r(&seed) % bytes.size;
        assert_succeeds(files_remove_tree(path, &error) &&
                        files_replace(path, bytes.data, size, DURABILITY_PROCESS, &error));
        scoped(packs_cleanup) struct packs *packs = packs_open("packs", &error);
        refused += !packs_walk(packs, &bench.root, read_item, packs, &error);
    }
    assert_true(refused > 200);

    scratch_shell("rm packs/*");
    scoped(packs_cleanup) struct packs *packs = packs_open("packs", &error);
    assert_false(packs_walk(packs, &bench.root, read_item, packs, &error));
    assert_non_null(strstr(error.message, "are damaged"));
}

static void a_copy_does_not_make_damage_look_sound(unused_state)
{
    scoped(bench_close) struct bench bench = bench_open();
    scratch_shell("seq 100 >file");
    const struct item item = bench_store(&bench, "file");
    scoped_free char *path = path_join("packs", pack_name_of(item.pack).text);
    assert_int_equal(truncate(path, 10), 0);
    scoped(packer_cleanup) struct packer *packer = packer_create(bench.packs);
    struct error error;
    assert_false(pack_copy_tree(packer, bench.packs, NULL, NULL, &bench.root, &error));
    assert_non_null(strstr(error.message, "are damaged"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(edits_agree_with_a_model),
        scratch_test(holes_cost_nothing_and_equal_files_are_stored_once),
        scratch_test(a_pack_that_is_mostly_unused_is_replaced),
        scratch_test(a_directory_that_is_read_through_records_what_is_known),
        scratch_test(damage_gives_errors_or_wrong_bytes_and_no_worse),
        scratch_test(a_copy_does_not_make_damage_look_sound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
