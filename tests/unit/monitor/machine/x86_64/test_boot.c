/* What is put in memory before the first instruction. */
#include "tests/unit/unit.h"

#include <elf.h>
#include <string.h>

#include "vmm/base/files.h"
#include "vmm/base/units.h"
#include "vmm/monitor/machine/machine.h"
#include "vmm/monitor/machine/x86_64/kernel_image.h"
#include "vmm/monitor/machine/x86_64/layout.h"
#include "vmm/monitor/machine/x86_64/mp_table.h"

#define MEMORY_SIZE (64 * MEBIBYTE)
#define ADDRESS (16 * MEBIBYTE)
#define ARCHIVE "070701 and so on"

struct image {
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    char code[8];
};

static const struct image valid = {
    .header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64},
               .e_machine = EM_X86_64,
               .e_entry = ADDRESS + 2,
               .e_phoff = offsetof(struct image, segment),
               .e_phentsize = sizeof(Elf64_Phdr),
               .e_phnum = 1},
    .segment = {.p_type = PT_LOAD,
                .p_offset = offsetof(struct image, code),
                .p_paddr = ADDRESS,
                .p_filesz = 8,
                .p_memsz = 3 * MEBIBYTE},
    .code = "kernel",
};

static bool load(struct guest_memory *memory, const struct image *image, size_t size,
                 const char *archive, struct loaded_kernel *loaded, struct error *error)
{
    guest_memory_destroy(memory);
    return machine_create_memory(memory, MEMORY_SIZE, error) &&
           files_replace("kernel", image, size, DURABILITY_PROCESS, error) &&
           files_replace("initramfs", archive, strlen(archive), DURABILITY_PROCESS, error) &&
           boot_files_load(memory, kernel_image_load, "kernel", "initramfs", loaded, error);
}

static void the_initramfs_goes_beyond_the_kernels_zeroed_data(unused_state)
{
    scoped(guest_memory_destroy) struct guest_memory memory = {0};
    struct loaded_kernel loaded = {0};
    struct error error;
    assert_succeeds(load(&memory, &valid, sizeof valid, ARCHIVE, &loaded, &error));
    assert_int_equal(loaded.entry, ADDRESS + 2);
    assert_int_equal(loaded.initramfs_address, ADDRESS + 4 * MEBIBYTE);
    assert_int_equal(loaded.initramfs_size, strlen(ARCHIVE));
    assert_string_equal((char *)memory.host + ADDRESS, "kernel");
    assert_string_equal((char *)memory.host + loaded.initramfs_address, ARCHIVE);
    /* Or the first save would leave them out. */
    assert_int_equal(memory.dirty[ADDRESS / GUEST_PAGE_SIZE / 64], 1);
    assert_int_equal(memory.dirty[loaded.initramfs_address / GUEST_PAGE_SIZE / 64], 1);
}

static void bad_images_are_refused(unused_state)
{
#define FIELD(name) offsetof(struct image, name), sizeof valid.name
    static const struct {
        size_t offset, size;
        uint64_t value;
        const char *reason;
    } cases[] = {
        {FIELD(header.e_ident[0]), 'M', "not an x86-64"},
        {FIELD(header.e_ident[EI_CLASS]), ELFCLASS32, "not an x86-64"},
        {FIELD(header.e_machine), EM_AARCH64, "not an x86-64"},
        {FIELD(header.e_phentsize), 8, "not an x86-64"},
        {FIELD(header.e_phnum), 33, "not an x86-64"},
        {FIELD(header.e_phnum), 0, "entry point"},
        {FIELD(header.e_phoff), UINT64_MAX, "cannot read"},
        {FIELD(header.e_entry), ADDRESS - 1, "entry point"},
        {FIELD(header.e_entry), ADDRESS + 8, "entry point"},
        {FIELD(segment.p_paddr), BOOT_PARAMETERS_ADDRESS, "does not fit"},
        {FIELD(segment.p_paddr), MEMORY_SIZE - 4, "does not fit"},
        {FIELD(segment.p_paddr), UINT64_MAX - 3, "does not fit"},
        {FIELD(segment.p_filesz), 9, "ended early"},
        {FIELD(segment.p_memsz), 7, "segment is invalid"},
        {FIELD(segment.p_memsz), UINT64_MAX, "segment is invalid"},
        {FIELD(segment.p_memsz), MEMORY_SIZE, "does not fit"},
    };
    scoped(guest_memory_destroy) struct guest_memory memory = {0};
    struct loaded_kernel loaded;
    struct error error;
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        struct image image = valid;
        memcpy((char *)&image + cases[index].offset, &cases[index].value, cases[index].size);
        assert_false(load(&memory, &image, sizeof image, ARCHIVE, &loaded, &error));
        if (!strstr(error.message, cases[index].reason))
            fail_msg("case %zu: %s", index, error.message);
    }
    for (size_t size = 0; size < sizeof valid; size++)
        assert_false(load(&memory, &valid, size, ARCHIVE, &loaded, &error));
    assert_false(load(&memory, &valid, sizeof valid, "not an archive", &loaded, &error));
    assert_non_null(strstr(error.message, "cpio"));
}

static uint8_t sum(const uint8_t *bytes, size_t size)
{
    uint8_t total = 0;
    while (size-- > 0)
        total += bytes[size];
    return total;
}

static uint32_t number_at(const uint8_t *bytes, size_t size)
{
    uint32_t number = 0;
    memcpy(&number, bytes, size);
    return number;
}

/* Walks the table as Linux's smp_read_mpc does. */
static void the_mp_table_lists_each_vcpu_and_device_interrupt(unused_state)
{
    for (uint32_t count = 1; count <= MACHINE_VCPU_LIMIT; count++) {
        scoped_writer struct wire_writer table = {0};
        mp_table_build(&table, count);
        assert_true(table.size <= 1024);
        assert_memory_equal(table.data, "_MP_", 4);
        assert_int_equal(sum(table.data, 16), 0);
        const uint8_t *header = table.data + (number_at(table.data + 4, 4) - MP_TABLE_ADDRESS);
        const uint8_t *end = header + number_at(header + 4, 2);
        assert_memory_equal(header, "PCMP", 4);
        assert_ptr_equal(end, table.data + table.size);
        assert_int_equal(sum(header, end - header), 0);

        uint32_t entries = 0, processors = 0, routed = 0;
        for (const uint8_t *entry = header + 44; entry < end; entry += entry[0] == 0 ? 20 : 8) {
            entries++;
            if (entry[0] == 0) {
                assert_int_equal(entry[3], processors == 0 ? 3 : 1);
                assert_int_equal(entry[1], processors++);
            } else if (entry[0] == 3 && entry[5] == entry[7]) {
                routed |= 1U << entry[5];
            }
        }
        assert_int_equal(entries, number_at(header + 34, 2));
        assert_int_equal(processors, count);
        for (int line = SERIAL_INTERRUPT; line < FIRST_VIRTIO_INTERRUPT + MACHINE_VIRTIO_LIMIT;
             line++)
            assert_true(routed >> line & 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(the_initramfs_goes_beyond_the_kernels_zeroed_data),
        scratch_test(bad_images_are_refused),
        cmocka_unit_test(the_mp_table_lists_each_vcpu_and_device_interrupt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
