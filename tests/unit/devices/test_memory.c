/* Guest memory, and the cursor over pieces of it. */
#include "tests/unit/unit.h"

#include "devices/guest_memory.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/units.h"
#include "vmm/base/vectors.h"

#define LOW MEBIBYTE
#define HIGH (4 * GIBIBYTE)

static void create(struct guest_memory *memory)
{
    struct error error;
    assert_succeeds(guest_memory_create(memory, 3 * MEBIBYTE, LOW, MEBIBYTE, HIGH, &error));
}

static void a_range_must_lie_in_one_region(unused_state)
{
    static const uint64_t outside[][2] = {
        {LOW - 1, 2},          {LOW, MEBIBYTE + 1},      {LOW + MEBIBYTE, 0},
        {HIGH - 1, 2},         {HIGH + 1, 2 * MEBIBYTE}, {HIGH + 1, UINT64_MAX},
        {UINT64_MAX, LOW + 2},
    };
    scoped(guest_memory_destroy) struct guest_memory memory = {0};
    create(&memory);
    assert_ptr_equal(guest_memory_at(&memory, LOW, MEBIBYTE), memory.host);
    assert_ptr_equal(guest_memory_at(&memory, HIGH, 2 * MEBIBYTE), memory.host + MEBIBYTE);
    for (size_t index = 0; index < ARRAY_LENGTH(outside); index++)
        assert_null(guest_memory_at(&memory, outside[index][0], outside[index][1]));
    assert_false(guest_memory_write(&memory, LOW + MEBIBYTE - 1, "ab", 2));
}

static void marks_cover_exactly_the_pages_touched(unused_state)
{
    scoped(guest_memory_destroy) struct guest_memory memory = {0};
    create(&memory);
    guest_memory_mark_dirty(&memory, memory.host + 1, 0);
    assert_true(guest_memory_write(&memory, LOW + 64 * GUEST_PAGE_SIZE - 1, "ab", 2));
    assert_memory_equal(memory.dirty, ((uint64_t[]){UINT64_C(1) << 63, 1, 0}), 24);
    guest_memory_mark_freed(&memory, memory.host + 64 * GUEST_PAGE_SIZE, 66 * GUEST_PAGE_SIZE);
    assert_memory_equal(memory.dirty, ((uint64_t[]){UINT64_C(1) << 63, 0, 0}), 24);
    assert_memory_equal(memory.freed, ((uint64_t[]){0, UINT64_MAX, 3}), 24);
}

static void vectors_are_consumed_across_their_parts(unused_state)
{
    char bytes[] = "abc.de.fghi";
    struct iovec parts[] = {{bytes, 3}, {bytes + 3, 0}, {bytes + 4, 2}, {bytes + 7, 4}};
    struct iovec storage[4];
    struct vectors vectors = {parts, 4, 9};
    char copy[10] = "";
    struct vectors front = vectors_front(&vectors, 4, storage);
    assert_false(vectors_read(&front, copy, 5));
    assert_true(vectors_read(&front, copy, 4));
    assert_string_equal(copy, "abcd");

    assert_false(vectors_skip(&vectors, 10) || vectors_zero(&vectors, 10) ||
                 vectors_write(&vectors, copy, 10));
    assert_true(vectors_skip(&vectors, 2) && vectors_write(&vectors, "CD", 2) &&
                vectors_zero(&vectors, 2));
    assert_memory_equal(bytes, "abC.D\0.\0ghi", sizeof bytes);
    assert_int_equal(vectors_front(&vectors, 100, storage).size, 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_range_must_lie_in_one_region),
        cmocka_unit_test(marks_cover_exactly_the_pages_touched),
        cmocka_unit_test(vectors_are_consumed_across_their_parts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
