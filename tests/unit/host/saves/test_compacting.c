#include <string.h>

#include "tests/unit/unit.h"
#include "vmm/base/files.h"
#include "vmm/base/io.h"
#include "vmm/host/saves/compacting.h"
#include "vmm/shared/layers/chain.h"
#include "vmm/shared/layers/generation.h"

enum {
    LAYERS = CHAIN_LENGTH_LIMIT + 1,
    LARGE = 200,
};

static const struct runtime runtime = {.locations.home = (char[]){"."}};

/* Each layer has blocks of its own, and the first of them holds its generation. */
static void make_machine(struct entry *machine)
{
    struct error error;
    assert_succeeds(entry_stage(machine, &runtime, &error));
    for (uint32_t generation = 0; generation < LAYERS; generation++) {
        scoped_free char *path = generation_path(machine->path, KIND_MEMORY, generation);
        scoped_layer struct layer layer = LAYER_CLOSED;
        uint64_t first = (uint64_t)generation * LARGE, count = generation % 4 ? 1 : LARGE;
        assert_succeeds(layer_create(&layer, path, (uint64_t)LAYERS * LARGE, &error));
        extent_list_add(&layer.extents, (struct extent){first, count, BLOCK_DATA, layer.fd});
        assert_succeeds(io_write_at(layer.fd, &generation, sizeof generation,
                                    layer_block_offset(first), &error) &&
                        layer_seal(&layer, &error));
    }
}

static void expect_whole(const struct entry *machine, size_t layer_count)
{
    struct error error;
    scoped_text_list struct text_list names = {0};
    scoped_chain struct chain chain = {0};
    assert_succeeds(files_list(machine->path, &names, &error) &&
                    chain_open(&chain, machine->path, &names, KIND_MEMORY, &error));
    assert_int_equal(chain.fd_count, layer_count);
    for (uint32_t generation = 0, found; generation < LAYERS; generation++) {
        uint64_t block = (uint64_t)generation * LARGE;
        assert_succeeds(io_read_at(chain_locate(&chain, block).fd, &found, sizeof found,
                                   layer_block_offset(block), &error));
        assert_int_equal(found, generation);
    }
}

static void only_a_machine_with_the_very_layers_takes_the_merged_one(unused_state)
{
    scoped_entry struct entry machine = ENTRY_EMPTY, other = ENTRY_EMPTY;
    scoped(compacting_clear) struct compacting compacting = COMPACTING_EMPTY;
    make_machine(&machine);
    make_machine(&other);
    assert_true(compacting_prepare(&compacting, &runtime, &machine));
    assert_false(compacting_apply(&compacting, &other));
    expect_whole(&other, LAYERS);
    assert_true(compacting_apply(&compacting, &machine));
    /* The oldest two, the three large ones above them, and the merged one. */
    expect_whole(&machine, 6);
}

static void a_snapshot_whose_layers_cannot_be_listed_is_refused(unused_state)
{
    struct error error;
    scoped_entry struct entry snapshot = ENTRY_EMPTY;
    make_machine(&snapshot);
    assert_succeeds(compacting_note_passing(&snapshot, &(struct text_list){0}, &error));

    /* Permissions would not stop root. */
    scratch_shell("ln -s loop loop");
    const struct entry unlisted = {.path = (char[]){"loop"}, .lock = snapshot.lock};
    assert_false(compacting_drop_passing(&runtime, &unlisted, NULL, &error));
    assert_non_null(strstr(error.message, "cannot list loop"));
    expect_whole(&snapshot, LAYERS);

    assert_succeeds(compacting_drop_passing(&runtime, &snapshot, NULL, &error));
    expect_whole(&snapshot, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(only_a_machine_with_the_very_layers_takes_the_merged_one),
        scratch_test(a_snapshot_whose_layers_cannot_be_listed_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
