/* Which of the host's pages a guest has freed or written. */
#include "tests/unit/unit.h"

#include <sys/mman.h>
#include <unistd.h>

#include "vmm/base/units.h"
#include "vmm/monitor/machine/dirty_log.h"

#define KIB UINT64_C(1024)

static void only_whole_host_pages_are_released(unused_state)
{
    static const struct {
        uint64_t page_size, offset, size;
        struct page_window expected;
    } cases[] = {
        /* One of Linux's reports, which on the largest pages is less than a word of the log. */
        {4 * KIB, 512 * KIB, 512 * KIB, {0, 128, 256, 128, 256}},
        {16 * KIB, 512 * KIB, 512 * KIB, {0, 32, 64, 0, 64}},
        {64 * KIB, 4608 * KIB, 512 * KIB, {0, 72, 80, 64, 128}},
        /* Ranges that cover some host pages only in part. */
        {64 * KIB, 60 * KIB, 72 * KIB, {0, 1, 2, 0, 64}},
        {64 * KIB, 4 * KIB, 56 * KIB, {0, 1, 1, 0, 64}},
        {16 * KIB, 16 * KIB, 12 * KIB, {0, 1, 1, 0, 64}},
        /* The log of a slot may end in the middle of a word, and the next slot counts afresh. */
        {64 * KIB, 8704 * KIB, 512 * KIB, {0, 136, 144, 128, 144}},
        {64 * KIB, 9216 * KIB, 512 * KIB, {1, 0, 8, 0, 16}},
    };
    scoped(guest_memory_destroy) struct guest_memory memory = {0};
    struct error error;
    assert_succeeds(guest_memory_create(&memory, 10 * MEBIBYTE, 0, 9 * MEBIBYTE, GIBIBYTE, &error));
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        memory.host_page_size = cases[index].page_size;
        const struct page_window *expected = &cases[index].expected;
        struct page_window window =
            dirty_log_window(&memory, memory.host + cases[index].offset, cases[index].size);
        assert_int_equal(window.slot, expected->slot);
        assert_int_equal(window.first, expected->first);
        assert_int_equal(window.end, expected->end);
        assert_int_equal(window.log_first, expected->log_first);
        assert_int_equal(window.log_end, expected->log_end);
    }
}

static void without_a_log_the_written_pages_are_the_private_ones(unused_state)
{
    scoped(guest_memory_destroy) struct guest_memory memory = {0};
    struct error error;
    assert_succeeds(guest_memory_create(&memory, 10 * MEBIBYTE, 0, UINT64_MAX, 0, &error));
    uint64_t page_size = memory.host_page_size;
    scoped_fd int layer = memfd_create("layer", MFD_CLOEXEC);
    assert_int_equal(ftruncate(layer, MEBIBYTE), 0);
    volatile uint8_t *bytes =
        mmap(memory.host, MEBIBYTE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, layer, 0);
    assert_int_equal(bytes[0], 0);
    const uint64_t written[] = {3 * page_size, 5 * MEBIBYTE, memory.size - 1};
    for (size_t index = 0; index < ARRAY_LENGTH(written); index++)
        bytes[written[index]] = 0;

    assert_succeeds(dirty_log_mark_private_pages(&memory, &error));
    assert_int_equal(guest_memory_count_dirty(&memory),
                     ARRAY_LENGTH(written) * page_size / GUEST_PAGE_SIZE);
    for (size_t index = 0; index < ARRAY_LENGTH(written); index++) {
        uint64_t page = written[index] / GUEST_PAGE_SIZE;
        assert_true(memory.dirty[page / 64] >> page % 64 & 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_whole_host_pages_are_released),
        cmocka_unit_test(without_a_log_the_written_pages_are_the_private_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
