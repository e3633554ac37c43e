/* What is put in memory before the first instruction. It needs no KVM, so it runs on any host. */
#include "tests/unit/unit.h"

#include <string.h>

#include "vmm/base/files.h"
#include "vmm/base/process.h"
#include "vmm/base/units.h"
#include "vmm/monitor/machine/arm64/device_tree.h"
#include "vmm/monitor/machine/arm64/image.h"
#include "vmm/monitor/machine/arm64/layout.h"

#define MEMORY_SIZE (8 * MEBIBYTE)
#define ARCHIVE "070701 and so on"

struct image {
    uint64_t code, text_offset, size, flags, reserved[3];
    char magic[8];
    char text[8];
};

static const struct image valid = {
    .text_offset = 0x80000, .size = sizeof valid, .magic = "ARM\x64", .text = "kernel"};

static bool load(struct guest_memory *memory, const struct image *image, size_t size,
                 struct loaded_kernel *loaded, struct error *error)
{
    guest_memory_destroy(memory);
    return guest_memory_create(memory, MEMORY_SIZE, MEMORY_ADDRESS, MEMORY_SIZE, 0, error) &&
           files_replace("kernel", image, size, DURABILITY_PROCESS, error) &&
           files_replace("initramfs", ARCHIVE, strlen(ARCHIVE), DURABILITY_PROCESS, error) &&
           boot_files_load(memory, image_load, "kernel", "initramfs", loaded, error);
}

static void an_image_is_loaded_at_its_offset(unused_state)
{
    scoped(guest_memory_destroy) struct guest_memory memory = {0};
    struct loaded_kernel loaded = {0};
    struct error error;
    assert_succeeds(load(&memory, &valid, sizeof valid, &loaded, &error));
    assert_int_equal(loaded.entry, MEMORY_ADDRESS + valid.text_offset);
    assert_memory_equal(memory.host + valid.text_offset, &valid, sizeof valid);
    assert_int_equal(loaded.initramfs_address, MEMORY_ADDRESS + 2 * MEBIBYTE);
    assert_string_equal((char *)memory.host + 2 * MEBIBYTE, ARCHIVE);
}

static void bad_images_are_refused(unused_state)
{
    static const struct {
        size_t offset;
        uint64_t value;
        const char *reason;
    } cases[] = {
        {offsetof(struct image, magic), 0, "not a little-endian arm64"},
        {offsetof(struct image, flags), 1, "not a little-endian arm64"},
        {offsetof(struct image, text_offset), UINT64_MAX, "header is invalid"},
        {offsetof(struct image, size), 0, "header is invalid"},
        {offsetof(struct image, size), sizeof valid + 1, "ended early"},
        {offsetof(struct image, size), MEMORY_SIZE, "does not fit"},
        {offsetof(struct image, size), UINT64_MAX, "does not fit"},
    };
    scoped(guest_memory_destroy) struct guest_memory memory = {0};
    struct loaded_kernel loaded;
    struct error error;
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        struct image image = valid;
        memcpy((char *)&image + cases[index].offset, &cases[index].value, sizeof(uint64_t));
        assert_false(load(&memory, &image, sizeof image, &loaded, &error));
        if (!strstr(error.message, cases[index].reason))
            fail_msg("case %zu: %s", index, error.message);
    }
    for (size_t size = 0; size < sizeof valid; size++)
        assert_false(load(&memory, &valid, size, &loaded, &error));
}

static struct device_tree_contents sample_contents(uint32_t vcpu_count)
{
    struct device_tree_contents contents = {
        .memory_size = 5 * GIBIBYTE,
        .vcpu_count = vcpu_count,
        .serial = {false, SERIAL_ADDRESS, 8, SERIAL_INTERRUPT},
        .virtio_count = MACHINE_VIRTIO_LIMIT,
        .command_line = "quiet",
        .kernel = {.initramfs_address = MEMORY_ADDRESS + MEBIBYTE, .initramfs_size = 512},
        .random_seed = "not so random",
    };
    /* As KVM numbers them: sixteen to a cluster. */
    for (uint32_t index = 0; index < vcpu_count; index++)
        contents.affinities[index] = index / 16 << 8 | index % 16;
    for (uint32_t index = 0; index < contents.virtio_count; index++)
        contents.virtio[index] = (struct placement){false, VIRTIO_ADDRESS + UINT64_C(4096) * index,
                                                    4096, FIRST_VIRTIO_INTERRUPT + index};
    return contents;
}

/* Returns the source that dtc makes of the tree, once it has had nothing to complain of. */
static char *decompile(uint32_t vcpu_count)
{
    struct device_tree_contents contents = sample_contents(vcpu_count);
    scoped_writer struct wire_writer tree = {0};
    scoped_writer struct wire_writer complaints = {0};
    scoped_writer struct wire_writer source = {0};
    struct error error;
    assert_succeeds(device_tree_build(&contents, &tree, &error));
    assert_succeeds(files_replace("tree", tree.data, tree.size, DURABILITY_PROCESS, &error));
    const struct process_options options = {
        .arguments = (const char *[]){"sh", "-c", "dtc -I dtb -O dts tree >source 2>errors", NULL},
        .streams = {-1, -1, -1},
    };
    assert_int_equal(process_wait(process_spawn(&options, &error)), 0);
    assert_succeeds(files_read("errors", MEBIBYTE, &complaints, &error));
    assert_string_equal((char *)complaints.data, "");
    assert_succeeds(files_read("source", MEBIBYTE, &source, &error));
    return text_copy((char *)source.data);
}

static void dtc_accepts_the_smallest_and_the_largest_tree(unused_state)
{
    static const char *const expected[] = {
        "reg = <0x00 0x40000000 0x01 0x40000000>;",
        "linux,initrd-end = <0x00 0x40100200>;",
        "rng-seed = ",
        "cpu@10f {",
        "method = \"hvc\";",
        "reg = <0x00 0x8000000 0x00 0x10000 0x00 0x8100000 0x00 0x400000>;",
        "interrupts = <0x01 0x0d 0x04 0x01 0x0e 0x04 0x01 0x0b 0x04 0x01 0x0a 0x04>;",
        "serial@9000000 {",
        "virtio@a007000 {",
        "interrupts = <0x00 0x08 0x01>;",
    };
    scoped_free char *smallest = decompile(1);
    scoped_free char *largest = decompile(MACHINE_VCPU_LIMIT);
    assert_null(strstr(smallest, "cpu@1"));
    for (size_t index = 0; index < ARRAY_LENGTH(expected); index++) {
        if (!strstr(largest, expected[index]))
            fail_msg("no '%s' in:\n%s", expected[index], largest);
    }
}

static void a_tree_that_does_not_fit_is_an_error(unused_state)
{
    struct device_tree_contents contents = sample_contents(1);
    scoped_free char *long_line = text_format("%*s", DEVICE_TREE_SIZE_LIMIT, "");
    scoped_writer struct wire_writer tree = {0};
    struct error error;
    contents.command_line = long_line;
    assert_false(device_tree_build(&contents, &tree, &error));
    assert_non_null(strstr(error.message, "NOSPACE"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(an_image_is_loaded_at_its_offset),
        scratch_test(bad_images_are_refused),
        scratch_test(dtc_accepts_the_smallest_and_the_largest_tree),
        cmocka_unit_test(a_tree_that_does_not_fit_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
