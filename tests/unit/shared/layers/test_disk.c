/* A disk against a model that holds one number for each block. */
#include "tests/unit/shared/layers/samples.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/shared/layers/chain.h"
#include "vmm/shared/layers/disk.h"
#include "vmm/shared/layers/generation.h"

enum {
    /* The blocks in use end the disk, and straddle two pages of its map. */
    SPAN = 101,
    FIRST = 4 * BLOCK - 50,
    RUN_LIMIT = 9,
};

struct model {
    struct disk *disk;
    uint32_t generation;
    uint32_t blocks[SPAN];
    bool unflushed[SPAN];
    unsigned short random[3];
    unsigned compactions;
};

static uint32_t choose(struct model *model, uint32_t count)
{
    return nrand48(model->random) % count;
}

static void reopen(struct model *model)
{
    struct error error;
    scoped_text_list struct text_list names = {0};
    disk_cleanup(&model->disk);
    assert_succeeds(files_list(".", &names, &error));
    const struct disk_config config = {".",  NULL, &names, KIND_ROOT_DISK, ++model->generation,
                                       false};
    model->disk = disk_open(&config, &error);
    assert_succeeds(model->disk);
}

static void model_open(struct model *model, unsigned short seed)
{
    *model = (struct model){.random = {1, 2, seed}};
    sample_layer("disk.000000000", FIRST + SPAN, NULL, 0);
    reopen(model);
}

static void model_close(struct model *model)
{
    disk_cleanup(&model->disk);
}

/* Every word of a block holds its number. The buffer is cut in two at random. */
static void transfer(struct model *model, uint32_t first, uint32_t count, uint32_t *numbers,
                     bool write)
{
    const size_t words = BLOCK / sizeof *numbers;
    struct error error;
    size_t size = (size_t)count * BLOCK;
    size_t cut = 1 + choose(model, size - 1);
    scoped_free uint32_t *data = allocate(size, 1);
    for (size_t word = 0; word < count * words; word++)
        data[word] = write ? numbers[word / words] : UINT32_MAX;
    struct iovec parts[] = {{data, cut}, {(char *)data + cut, size - cut}};
    struct vectors vectors = {parts, 2, size};
    assert_succeeds((write ? disk_write : disk_read)(model->disk, FIRST + first, &vectors, &error));
    for (size_t block = 0; block < count; block++) {
        const uint32_t *start = data + block * words;
        numbers[block] = start[0];
        assert_int_equal(memcmp(start, start + 1, BLOCK - sizeof *start), 0);
    }
}

static void expect_contents(struct model *model)
{
    uint32_t found[SPAN];
    transfer(model, 0, SPAN, found, false);
    assert_memory_equal(found, model->blocks, sizeof found);
}

static void change(struct model *model, uint32_t first, uint32_t count, bool discard)
{
    struct error error;
    for (uint32_t block = first; block < first + count; block++) {
        model->blocks[block] = discard ? 0 : 1 + choose(model, INT32_MAX);
        model->unflushed[block] = true;
    }
    if (discard)
        assert_succeeds(disk_discard(model->disk, FIRST + first, count, &error));
    else
        transfer(model, first, count, model->blocks + first, true);
}

static void flush(struct model *model)
{
    struct error error;
    assert_succeeds(disk_flush(model->disk, &error));
    memset(model->unflushed, 0, sizeof model->unflushed);
}

static void freeze(struct model *model)
{
    struct error error;
    assert_succeeds(disk_freeze(model->disk, ++model->generation, &error));
    memset(model->unflushed, 0, sizeof model->unflushed);
}

static void compact(struct model *model)
{
    struct error error;
    bool compacted = false;
    assert_succeeds(chain_compact(".", KIND_ROOT_DISK, &compacted, &error));
    model->compactions += compacted;
}

/* A block changed since the last flush may hold any of its values; no other may differ. */
static void kill_and_recover(struct model *model)
{
    struct error error;
    scoped_free char *path = generation_path(".", KIND_ROOT_DISK, model->generation);
    if (files_exist(path))
        assert_succeeds(disk_recover_layer(path, &error));
    reopen(model);
    for (uint32_t block = 0; block < SPAN; block++) {
        if (model->unflushed[block])
            transfer(model, block, 1, model->blocks + block, false);
        model->unflushed[block] = false;
    }
}

static void take_random_step(struct model *model)
{
    struct error error;
    uint32_t count = 1 + choose(model, RUN_LIMIT);
    uint32_t action = choose(model, 20);
    if (action < 12) {
        change(model, choose(model, SPAN - count + 1), count, action < 3);
    } else if (action < 14) {
        flush(model);
    } else if (action < 16) {
        freeze(model);
        if (action == 15)
            reopen(model);
    } else if (action == 16) {
        assert_succeeds(disk_reload(model->disk, &error));
    } else if (action == 17) {
        kill_and_recover(model);
    } else {
        compact(model);
    }
}

static void a_disk_agrees_with_its_model(unused_state)
{
    scoped(model_close) struct model model;
    model_open(&model, 1);
    for (int step = 0; step < 2000; step++) {
        take_random_step(&model);
        expect_contents(&model);
    }
    assert_true(model.compactions > 10);
}

static void grow_chain(struct model *model, uint32_t count)
{
    for (uint32_t index = 0; index < count; index++) {
        change(model, 3 * index, 5, index % 4 == 3);
        freeze(model);
    }
}

static size_t count_files(void)
{
    struct error error;
    scoped_text_list struct text_list names = {0};
    assert_succeeds(files_list(".", &names, &error));
    return names.count;
}

static void compaction_is_safe_to_interrupt_and_spares_other_holders(unused_state)
{
    struct error error;
    scoped(model_close) struct model model;
    model_open(&model, 2);
    grow_chain(&model, 14);
    assert_succeeds(files_make_directories("held", &error));
    for (uint32_t generation = 0; generation <= 14; generation++) {
        scoped_free char *path = generation_path(".", KIND_ROOT_DISK, generation);
        scoped_free char *held = generation_path("held", KIND_ROOT_DISK, generation);
        assert_int_equal(link(path, held), 0);
    }
    assert_succeeds(files_replace("merging", "left", 4, DURABILITY_PROCESS, &error));
    compact(&model);
    assert_in_range(count_files(), 4, 9);

    /* As if it had died with any number of the merged layers still there. */
    for (uint32_t generation = 13; generation >= 2; generation--) {
        scoped_free char *path = generation_path(".", KIND_ROOT_DISK, generation);
        scoped_free char *held = generation_path("held", KIND_ROOT_DISK, generation);
        assert_true(files_exist(path) || link(held, path) == 0);
        reopen(&model);
        expect_contents(&model);
    }
    assert_int_equal(chdir("held"), 0);
    reopen(&model);
    expect_contents(&model);
}

static ino_t inode_of(uint32_t generation)
{
    scoped_free char *path = generation_path(".", KIND_ROOT_DISK, generation);
    struct stat status;
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

static void add_layer(uint32_t generation, uint64_t first, uint64_t count)
{
    scoped_free char *path = generation_path(".", KIND_ROOT_DISK, generation);
    sample_layer(path, 1 << 16, &(struct extent){first, count, BLOCK_DATA, -1}, 1);
}

static void compaction_passes_over_the_layers_that_still_show_much(unused_state)
{
    struct error error;
    ino_t inodes[CHAIN_LENGTH_LIMIT + 1];
    /* 3 and 7 are large, and so is 4, but 9 covers it. */
    for (uint32_t generation = 0; generation < ARRAY_LENGTH(inodes); generation++) {
        bool is_large = generation == 3 || generation == 4 || generation == 7 || generation == 9;
        add_layer(generation, UINT64_C(1000) * (generation == 9 ? 4 : generation),
                  is_large ? 500 : 2);
        inodes[generation] = inode_of(generation);
    }
    assert_succeeds(chain_compact(".", KIND_ROOT_DISK, &(bool){false}, &error));
    assert_int_equal(count_files(), 6);
    for (const uint32_t *kept = (uint32_t[]){1, 3, 7, 9, 0}; *kept; kept++)
        assert_int_equal(inode_of(*kept), inodes[*kept]);
}

static void a_disk_that_only_grows_is_not_copied_over_and_over(unused_state)
{
    enum {
        SAVES = 300,
        BLOCKS = 20
    };
    struct error error;
    ino_t inodes[SAVES];
    uint64_t copied = 0;
    for (uint32_t newest = 0; newest < SAVES; newest++) {
        bool compacted = false;
        add_layer(newest, (uint64_t)newest * BLOCKS, BLOCKS);
        inodes[newest] = inode_of(newest);
        assert_succeeds(chain_compact(".", KIND_ROOT_DISK, &compacted, &error));
        for (uint32_t generation = 0; compacted && generation <= newest; generation++) {
            ino_t before = inodes[generation];
            inodes[generation] = before ? inode_of(generation) : 0;
            if (!inodes[generation] || inodes[generation] == before)
                continue;
            scoped_free char *path = generation_path(".", KIND_ROOT_DISK, generation);
            scoped_layer struct layer layer = LAYER_CLOSED;
            assert_succeeds(layer_open(&layer, path, O_RDONLY, &error));
            copied += layer_data_size(&layer) / BLOCK;
        }
    }
    assert_in_range(copied, SAVES * BLOCKS / 2, SAVES * BLOCKS * 5);
}

static void a_layer_with_no_header_yet_is_passed_over_and_then_dropped(unused_state)
{
    struct error error;
    scoped(model_close) struct model model;
    model_open(&model, 3);
    grow_chain(&model, 14);
    assert_succeeds(files_replace("disk.000000015", "", 0, DURABILITY_PROCESS, &error));
    compact(&model);
    assert_int_equal(model.compactions, 1);
    kill_and_recover(&model);
    assert_false(files_exist("disk.000000015"));
    expect_contents(&model);
}

static void flushed_writes_outlive_a_seal_that_lost_its_index(unused_state)
{
    const char *path = "disk.000000001";
    struct error error;
    scoped(model_close) struct model model;
    model_open(&model, 4);
    change(&model, 40, 20, false);
    flush(&model);
    uint64_t unsealed_size = sample_size(path);
    freeze(&model);

    /* Any other damage is not a power cut's, and the map may be far behind the index. */
    assert_int_equal(truncate(path, (off_t)unsealed_size + 1), 0);
    assert_refused(disk_recover_layer(path, &error), "truncated");
    assert_int_equal(truncate(path, (off_t)unsealed_size), 0);
    assert_succeeds(disk_recover_layer(path, &error));
    reopen(&model);
    expect_contents(&model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_disk_agrees_with_its_model),
        scratch_test(compaction_is_safe_to_interrupt_and_spares_other_holders),
        scratch_test(compaction_passes_over_the_layers_that_still_show_much),
        scratch_test(a_disk_that_only_grows_is_not_copied_over_and_over),
        scratch_test(a_layer_with_no_header_yet_is_passed_over_and_then_dropped),
        scratch_test(flushed_writes_outlive_a_seal_that_lost_its_index),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
