/* Layers and state files as untrusted input. */
#include "tests/unit/shared/layers/samples.h"

#include <fcntl.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/monitor/saving/state_file.h"
#include "vmm/shared/layers/chain.h"
#include "vmm/shared/layers/generation.h"

enum {
    HEADER_SIZE = 48,
    VERSION_OFFSET = 8,
    INDEX_SIZE = 24
};

static const struct extent valid[] = {{1, 2, BLOCK_DATA, -1}, {5, 3, BLOCK_ZERO, -1}};

static bool open_chain(struct error *error)
{
    scoped_text_list struct text_list names = {0};
    scoped_chain struct chain chain = {0};
    return files_list(".", &names, error) && chain_open(&chain, ".", &names, "disk", error);
}

static void every_byte_of_a_header_and_an_index_is_checked(unused_state)
{
    const char *path = "disk.000000000";
    struct error error;
    sample_layer(path, 8, valid, 2);
    uint64_t size = sample_size(path);
    for (uint64_t count = 0; count < HEADER_SIZE + INDEX_SIZE; count++) {
        uint64_t offset = count < HEADER_SIZE ? count : size - 1 - (count - HEADER_SIZE);
        sample_flip_bits(path, offset, 1);
        assert_refused(open_chain(&error), path);
        sample_flip_bits(path, offset, 1);
    }
    assert_succeeds(open_chain(&error));
    sample_flip_bits(path, VERSION_OFFSET, 2);
    assert_refused(open_chain(&error), "newer Cordon");
    sample_flip_bits(path, VERSION_OFFSET, 2);
    const uint64_t lengths[] = {size - 1, size - INDEX_SIZE, HEADER_SIZE, HEADER_SIZE - 1, 0};
    for (size_t index = 0; index < ARRAY_LENGTH(lengths); index++) {
        assert_int_equal(truncate(path, (off_t)lengths[index]), 0);
        assert_refused(open_chain(&error), "truncated");
    }
}

static void a_forged_index_is_refused_despite_its_checksum(unused_state)
{
    static const struct extent forged[][2] = {
        {{0, 3, BLOCK_DATA, -1}, {2, 1, BLOCK_DATA, -1}},
        {{4, 1, BLOCK_DATA, -1}, {0, 1, BLOCK_DATA, -1}},
        {{0, 1, BLOCK_DATA, -1}, {7, 2, BLOCK_DATA, -1}},
        {{0, 1, BLOCK_DATA, -1}, {UINT32_MAX, 2, BLOCK_DATA, -1}},
        {{0, 1, BLOCK_DATA, -1}, {2, 1, BLOCK_ZERO + 1, -1}},
    };
    struct error error;
    for (size_t index = 0; index < ARRAY_LENGTH(forged); index++) {
        sample_layer("disk.000000000", 8, forged[index], 2);
        assert_refused(open_chain(&error), "index is invalid");
    }
    sample_layer("disk.000000000", 1, valid, 2);
    assert_refused(open_chain(&error), "too large");
    sample_layer("disk.000000000", 0, NULL, 0);
    assert_refused(open_chain(&error), "header is damaged");
}

static void a_chain_is_of_sealed_layers_of_one_size(unused_state)
{
    struct error error;
    assert_refused(open_chain(&error), "no disk layer");
    sample_layer("disk.000000000", 8, valid, 2);
    sample_layer("disk.000000002", 9, valid, 2);
    assert_refused(open_chain(&error), "size differs");
    scoped_layer struct layer layer = LAYER_CLOSED;
    assert_succeeds(layer_create(&layer, "disk.000000001", 8, &error));
    assert_refused(open_chain(&error), "never finished");
}

static uint64_t checksum_of(const char *path)
{
    struct error error;
    uint64_t checksum = 0;
    scoped_layer struct layer layer = LAYER_CLOSED;
    assert_succeeds(layer_open(&layer, path, O_RDONLY, &error) &&
                    layer_checksum(&layer, &checksum, &error));
    return checksum;
}

static void a_layers_checksum_covers_just_the_indexed_data(unused_state)
{
    sample_layer("layer", 8, valid, 2);
    uint64_t original = checksum_of("layer");
    sample_flip_bits("layer", layer_block_offset(3), 1);
    assert_int_equal(checksum_of("layer"), original);
    sample_flip_bits("layer", layer_block_offset(3) - 1, 1);
    assert_int_not_equal(checksum_of("layer"), original);
}

static void a_state_file_is_read_only_if_intact(unused_state)
{
    scoped_writer struct wire_writer saved = {0};
    scoped_writer struct wire_writer buffer = {0};
    struct wire_reader reader;
    struct error error;
    wire_put_text(&saved, "registers");
    assert_succeeds(state_file_write("machine", &saved, &error));
    uint64_t size = sample_size("machine");
    for (uint64_t offset = 0; offset < size; offset++) {
        sample_flip_bits("machine", offset, 2);
        assert_refused(state_file_read("machine", &buffer, &reader, &error),
                       offset == VERSION_OFFSET ? "upgrade Cordon" : "machine");
        sample_flip_bits("machine", offset, 2);
    }
    assert_succeeds(state_file_read("machine", &buffer, &reader, &error));
    assert_string_equal(wire_get_text(&reader), "registers");
    while (size-- > 0) {
        assert_int_equal(truncate("machine", (off_t)size), 0);
        assert_false(state_file_read("machine", &buffer, &reader, &error));
    }
}

static void generations_have_exact_names(unused_state)
{
    static const char *const others[] = {
        "disk.12",         "disk.0000000012", "disk.000000012.new-x",
        "disks.000000012", "disk.-00000012",  "disk"};
    uint32_t generation = 0;
    for (size_t index = 0; index < ARRAY_LENGTH(others); index++)
        assert_false(generation_parse(others[index], NULL, &generation));
    assert_false(generation_parse("disk.000000012", KIND_MEMORY, &generation));
    assert_true(generation_parse("disk.000000012", NULL, &generation));
    assert_int_equal(generation, 12);
    assert_false(generation_is_layer("machine.000000012"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(every_byte_of_a_header_and_an_index_is_checked),
        scratch_test(a_forged_index_is_refused_despite_its_checksum),
        scratch_test(a_chain_is_of_sealed_layers_of_one_size),
        scratch_test(a_layers_checksum_covers_just_the_indexed_data),
        scratch_test(a_state_file_is_read_only_if_intact),
        cmocka_unit_test(generations_have_exact_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
