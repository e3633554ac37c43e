/* The rings, registers and thread that all devices share, through a device that echoes. */
#include "tests/unit/devices/driver.h"

#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/param.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"

#define MODERN FEATURE(VIRTIO_F_VERSION_1)
#define INDIRECT FEATURE(VIRTIO_RING_F_INDIRECT_DESC)
#define EVENT_INDEX FEATURE(VIRTIO_RING_F_EVENT_IDX)

enum {
    NEXT = VRING_DESC_F_NEXT,
    WRITE = VRING_DESC_F_WRITE,
    TABLE = VRING_DESC_F_INDIRECT,
    SPARE = 1 << 19, /* an address that the driver leaves alone */
};

struct echo {
    struct virtio virtio;
    unsigned resets;
    bool awaits_rival; /* keeps the first request until another thread is in line for the lock */
    unsigned answers;
};

static uint32_t answer(struct virtio *virtio, struct virtqueue_chain *chain)
{
    struct echo *echo = (struct echo *)virtio;
    if (__atomic_fetch_add(&echo->answers, 1, __ATOMIC_SEQ_CST) == 0 && echo->awaits_rival) {
        while (pthread_mutex_trylock(&virtio->turnstile) == 0) {
            pthread_mutex_unlock(&virtio->turnstile);
            sched_yield();
        }
    }
    uint8_t bytes[64];
    size_t size = MIN(MIN(chain->readable.size, chain->writable.size), sizeof bytes);
    vectors_read(&chain->readable, bytes, size);
    vectors_write(&chain->writable, bytes, size);
    return size;
}

static void serve(struct virtio *virtio)
{
    virtio_serve_queue(virtio, 0, answer);
}

static void reset(struct virtio *virtio)
{
    ((struct echo *)virtio)->resets++;
}

static struct echo *plug(struct driver *driver)
{
    static const struct virtio_type type = {
        .name = "echo",
        .size = sizeof(struct echo),
        .identifier = 99,
        .queue_count = 1,
        .queue_size = DRIVER_QUEUE_SIZE,
        .serve = serve,
        .reset = reset,
    };
    struct error error;
    driver->device = virtio_create(&type, 0, &driver->wiring, &error);
    return (struct echo *)driver->device;
}

static struct echo *start(struct driver *driver, uint64_t features)
{
    driver_open(driver);
    struct echo *echo = plug(driver);
    driver_start(driver, features);
    return echo;
}

static const uint8_t *offer_number(struct driver *driver, uint32_t number)
{
    const struct buffer buffers[] = {driver_readable(driver, &number, sizeof number),
                                     driver_writable(driver, sizeof number)};
    driver_offer(driver, 0, buffers, 2);
    return buffers[1].bytes;
}

static void expect_number(struct driver *driver, const uint8_t *reply, uint32_t number)
{
    struct vring_used_elem used;
    assert_true(driver_take(driver, 0, &used));
    assert_int_equal(used.len, sizeof number);
    assert_memory_equal(reply, &number, sizeof number);
}

static void round_trip(struct driver *driver, uint32_t number)
{
    const uint8_t *reply = offer_number(driver, number);
    driver_run(driver);
    expect_number(driver, reply, number);
}

static void expect_fault(struct driver *driver, const char *reason)
{
    driver_run(driver);
    if (driver->faults != 1 || !strstr(driver->fault, reason))
        fail_msg("expected one fault, '%s'; got %u, '%s'", reason, driver->faults, driver->fault);
    assert_true(driver_read(driver, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET);
    assert_true(driver_read(driver, VIRTIO_MMIO_INTERRUPT_STATUS) & VIRTIO_MMIO_INT_CONFIG);
    assert_int_equal(driver->queues[0].ring.used->idx, 0);
}

static void indexes_wrap_around(unused_state)
{
    scoped_driver struct driver driver;
    start(&driver, EVENT_INDEX);
    for (uint32_t first = 0; first < 70000; first += 15) {
        const uint8_t *replies[15];
        for (uint32_t index = 0; index < 15; index++)
            replies[index] = offer_number(&driver, first + index);
        driver_run(&driver);
        for (uint32_t index = 0; index < 15; index++)
            expect_number(&driver, replies[index], first + index);
    }
}

static void an_indirect_table_may_follow_direct_descriptors(unused_state)
{
    scoped_driver struct driver driver;
    start(&driver, INDIRECT);
    struct buffer text = driver_readable(&driver, "abcdef", 6);
    struct buffer reply = driver_writable(&driver, 6);
    uint64_t address = driver_address(&driver, text.bytes);
    const struct vring_desc table[] = {
        {address + 2, 4, NEXT, 2},
        {driver_address(&driver, reply.bytes), 6, WRITE, 0},
        {UINT64_MAX, 0, NEXT, 1},
    };
    memcpy(driver.memory.host + SPARE, table, sizeof table);
    driver.queues[0].ring.desc[7] = (struct vring_desc){address, 2, NEXT, 3};
    driver.queues[0].ring.desc[3] = (struct vring_desc){SPARE, sizeof table, TABLE | WRITE, 0};
    driver_offer_head(&driver, 0, 7);
    driver_run(&driver);
    struct vring_used_elem used;
    assert_true(driver_take(&driver, 0, &used));
    assert_int_equal(used.id, 7);
    assert_memory_equal(reply.bytes, "abcdef", 6);
}

static void interrupts_come_only_when_asked_for(unused_state)
{
    scoped_driver struct driver driver;
    start(&driver, EVENT_INDEX);
    vring_used_event(&driver.queues[0].ring) = 2;
    for (uint32_t number = 0; number < 5; number++) {
        round_trip(&driver, number);
        assert_int_equal(driver_interrupted(&driver), number == 2);
    }
    driver_start(&driver, 0);
    driver.queues[0].ring.avail->flags = VRING_AVAIL_F_NO_INTERRUPT;
    round_trip(&driver, 0);
    assert_false(driver_interrupted(&driver));
    driver.queues[0].ring.avail->flags = 0;
    round_trip(&driver, 1);
    assert_true(driver_interrupted(&driver));
    assert_int_equal(driver_read(&driver, VIRTIO_MMIO_INTERRUPT_STATUS), VIRTIO_MMIO_INT_VRING);
    driver_write(&driver, VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_VRING);
    assert_int_equal(driver_read(&driver, VIRTIO_MMIO_INTERRUPT_STATUS), 0);
}

static bool is_dirty(const struct driver *driver, const void *bytes)
{
    uint64_t page = driver_address(driver, bytes) / GUEST_PAGE_SIZE;
    return driver->memory.dirty[page / 64] >> page % 64 & 1;
}

static void what_the_device_writes_is_marked_dirty(unused_state)
{
    scoped_driver struct driver driver;
    start(&driver, 0);
    const struct buffer buffers[] = {driver_readable(&driver, NULL, GUEST_PAGE_SIZE),
                                     driver_writable(&driver, 1)};
    driver_offer(&driver, 0, buffers, 2);
    driver_run(&driver);
    assert_false(is_dirty(&driver, buffers[0].bytes));
    assert_true(is_dirty(&driver, buffers[1].bytes));
    assert_true(is_dirty(&driver, driver.queues[0].ring.used));
}

static void corrupt_chains_stop_the_device_until_a_reset(unused_state)
{
    static const struct {
        const char *reason;
        uint64_t features;
        struct vring_desc direct[2];
        struct vring_desc indirect;
    } cases[] = {
        {"out of range", 0, {{SPARE, 1, NEXT, DRIVER_QUEUE_SIZE}}, {0}},
        {"loops", 0, {{SPARE, 1, NEXT, 1}, {SPARE, 1, NEXT, 0}}, {0}},
        {"loops", 0, {{SPARE, 0, NEXT, 0}}, {0}},
        {"outside memory", 0, {{DRIVER_MEMORY_SIZE - 1, 2, 0, 0}}, {0}},
        {"outside memory", 0, {{UINT64_MAX, 2, WRITE, 0}}, {0}},
        {"follows a writable", 0, {{SPARE, 1, WRITE | NEXT, 1}, {SPARE, 1, 0, 0}}, {0}},
        {"too large", 0, {{0, DRIVER_MEMORY_SIZE, NEXT, 0}}, {0}},
        {"indirect table", 0, {{SPARE, 16, TABLE, 0}}, {0}},
        {"indirect table", INDIRECT, {{SPARE, 16, TABLE | NEXT, 1}}, {0}},
        {"indirect table", INDIRECT, {{SPARE, 17, TABLE, 0}}, {0}},
        {"indirect table", INDIRECT, {{DRIVER_MEMORY_SIZE - 16, 32, TABLE, 0}}, {0}},
        {"indirect table", INDIRECT, {{SPARE, 16, TABLE, 0}}, {SPARE, 16, TABLE, 0}},
        {"out of range", INDIRECT, {{SPARE, 0, TABLE, 0}}, {0}},
        {"out of range", INDIRECT, {{SPARE, 16, TABLE, 0}}, {SPARE, 1, NEXT, 1}},
        {"loops", INDIRECT, {{SPARE, 16, TABLE, 0}}, {SPARE, 1, NEXT, 0}},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        scoped_driver struct driver driver;
        start(&driver, cases[index].features);
        memcpy(driver.queues[0].ring.desc, cases[index].direct, sizeof cases[index].direct);
        memcpy(driver.memory.host + SPARE, &cases[index].indirect, sizeof cases[index].indirect);
        driver_offer_head(&driver, 0, 0);
        expect_fault(&driver, cases[index].reason);
        offer_number(&driver, 1);
        expect_fault(&driver, cases[index].reason);
        driver_start(&driver, 0);
        round_trip(&driver, 2);
    }
}

static void corrupt_offers_stop_the_device(unused_state)
{
    scoped_driver struct driver driver;
    start(&driver, 0);
    driver_write(&driver, VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_NEEDS_RESET); /* hides nothing */
    driver_offer_head(&driver, 0, DRIVER_QUEUE_SIZE);
    expect_fault(&driver, "out of range");
    driver.faults = 0;
    driver_start(&driver, 0);
    driver.queues[0].ring.avail->idx = DRIVER_QUEUE_SIZE;
    driver_offer_head(&driver, 0, 0);
    expect_fault(&driver, "more requests");
}

static void invalid_queues_never_become_ready(unused_state)
{
    static const struct {
        const char *reason;
        uint32_t offset, value;
    } cases[] = {
        {"invalid size", VIRTIO_MMIO_QUEUE_NUM, 0},
        {"invalid size", VIRTIO_MMIO_QUEUE_NUM, 24},
        {"invalid size", VIRTIO_MMIO_QUEUE_NUM, 2 * DRIVER_QUEUE_SIZE},
        {"misaligned", VIRTIO_MMIO_QUEUE_DESC_LOW, 8},
        {"misaligned", VIRTIO_MMIO_QUEUE_AVAIL_LOW, 1},
        {"misaligned", VIRTIO_MMIO_QUEUE_USED_LOW, 2},
        {"outside memory", VIRTIO_MMIO_QUEUE_DESC_HIGH, UINT32_MAX},
        /* Room for all but the event index. */
        {"outside memory", VIRTIO_MMIO_QUEUE_AVAIL_LOW, DRIVER_MEMORY_SIZE - 4 - 2 * 32},
        {"outside memory", VIRTIO_MMIO_QUEUE_USED_LOW, DRIVER_MEMORY_SIZE - 4 - 8 * 32},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        scoped_driver struct driver driver;
        driver_open(&driver);
        plug(&driver);
        driver_negotiate(&driver, MODERN);
        driver_describe_queue(&driver, 0);
        driver_write(&driver, cases[index].offset, cases[index].value);
        driver_write(&driver, VIRTIO_MMIO_QUEUE_READY, 1);
        assert_int_equal(driver_read(&driver, VIRTIO_MMIO_QUEUE_READY), 0);
        expect_fault(&driver, cases[index].reason);
    }
}

static void only_offered_modern_features_are_accepted(unused_state)
{
    scoped_driver struct driver driver;
    driver_open(&driver);
    plug(&driver);
    assert_int_equal(driver_read(&driver, VIRTIO_MMIO_VERSION), 2);
    assert_int_equal(driver_read(&driver, VIRTIO_MMIO_DEVICE_ID), 99);
    const uint32_t words[] = {INDIRECT | EVENT_INDEX, MODERN >> 32, 0};
    for (uint32_t word = 0; word < ARRAY_LENGTH(words); word++) {
        driver_write(&driver, VIRTIO_MMIO_DEVICE_FEATURES_SEL, word);
        assert_int_equal(driver_read(&driver, VIRTIO_MMIO_DEVICE_FEATURES), words[word]);
    }
    const uint64_t choices[] = {INDIRECT, MODERN | FEATURE(VIRTIO_F_RING_PACKED), MODERN};
    for (size_t index = 0; index < ARRAY_LENGTH(choices); index++) {
        driver_negotiate(&driver, choices[index]);
        driver_go(&driver);
        assert_int_equal(driver_read(&driver, VIRTIO_MMIO_STATUS) != 0, choices[index] == MODERN);
    }
}

static void a_ready_queue_is_frozen_until_a_reset(unused_state)
{
    scoped_driver struct driver driver;
    struct echo *echo = start(&driver, 0);
    driver_write(&driver, VIRTIO_MMIO_QUEUE_NUM, 1);
    round_trip(&driver, 1);
    round_trip(&driver, 2);
    offer_number(&driver, 3);
    driver_write(&driver, VIRTIO_MMIO_STATUS, 0);
    driver_run(&driver);
    assert_int_equal(echo->answers, 2);
    assert_int_equal(echo->resets, 1);
    assert_int_equal(driver_read(&driver, VIRTIO_MMIO_QUEUE_READY), 0);
    assert_int_equal(driver_read(&driver, VIRTIO_MMIO_INTERRUPT_STATUS), 0);
}

static void accesses_of_any_width_stay_within_the_device(unused_state)
{
    scoped_driver struct driver driver;
    struct echo *echo = start(&driver, 0);
    memset(echo->virtio.config, 0x55, VIRTIO_CONFIG_LIMIT);
    driver_write(&driver, VIRTIO_MMIO_QUEUE_SEL, 1);
    assert_int_equal(driver_read(&driver, VIRTIO_MMIO_QUEUE_NUM_MAX), 0);
    for (uint64_t offset = 0; offset < VIRTIO_WINDOW_SIZE; offset++) {
        for (uint32_t size = 1; size <= 8; size++) {
            scoped_free uint8_t *data = memset(allocate(size, 1), 0xff, size);
            driver.device->operations->access(driver.device, offset, data, size, true);
            driver.device->operations->access(driver.device, offset, data, size, false);
            bool in_config = offset >= VIRTIO_MMIO_CONFIG &&
                             offset + size <= VIRTIO_MMIO_CONFIG + VIRTIO_CONFIG_LIMIT;
            if (offset >= VIRTIO_MMIO_CONFIG || size != 4 || offset % 4 != 0)
                assert_int_equal(data[size - 1], in_config ? 0x55 : 0);
        }
    }
    round_trip(&driver, 1);
}

static void a_restore_repeats_the_notification_and_the_interrupt(unused_state)
{
    scoped_driver struct driver driver;
    scoped_writer struct wire_writer saved = {0};
    struct error error;
    start(&driver, EVENT_INDEX);
    round_trip(&driver, 1);
    const uint8_t *reply = offer_number(&driver, 2);
    driver_unplug(&driver, &saved);
    struct echo *echo = plug(&driver);
    assert_succeeds(driver_restore(&driver, saved.data, saved.size, &error));
    assert_true(driver_interrupted(&driver));
    driver_run(&driver);
    expect_number(&driver, reply, 2);
    assert_int_equal(echo->answers, 1);
}

static void damaged_state_is_refused_or_harmless(unused_state)
{
    scoped_driver struct driver driver;
    scoped_writer struct wire_writer saved = {0};
    scoped_writer struct wire_writer discarded = {0};
    struct error error;
    start(&driver, EVENT_INDEX);
    offer_number(&driver, 1);
    driver_unplug(&driver, &saved);
    size_t refused = 0;
    for (size_t bit = 0; bit < saved.size * 8; bit++) {
        plug(&driver);
        assert_false(driver_restore(&driver, saved.data, bit / 8, &error));
        driver_unplug(&driver, &discarded);
        plug(&driver);
        saved.data[bit / 8] ^= 1 << bit % 8;
        if (driver_restore(&driver, saved.data, saved.size, &error))
            driver_run(&driver);
        else
            refused++;
        saved.data[bit / 8] ^= 1 << bit % 8;
        driver_unplug(&driver, &discarded);
    }
    /* The identifier, the queue's size, unoffered features, and addresses beyond memory. */
    assert_true(refused >= 32 + 31 + 62 + 3 * 40);
}

static void the_thread_loses_no_request_across_quiescing(unused_state)
{
    scoped_driver struct driver driver;
    struct error error;
    start(&driver, EVENT_INDEX);
    assert_succeeds(driver.device->operations->resume(driver.device, &error));
    for (uint32_t number = 0; number < 2000; number++) {
        vring_used_event(&driver.queues[0].ring) = number;
        if (number % 4 == 0)
            driver.device->operations->quiesce(driver.device);
        const uint8_t *reply = offer_number(&driver, number);
        if (number % 4 == 0) {
            sched_yield();
            assert_int_equal(driver.queues[0].ring.used->idx, number);
            assert_succeeds(driver.device->operations->resume(driver.device, &error));
        }
        io_wait(driver.wiring.interrupt_fd, POLLIN, -1);
        assert_true(driver_interrupted(&driver));
        expect_number(&driver, reply, number);
    }
}

static void a_ring_that_feeds_itself_cannot_put_off_quiescing(unused_state)
{
    scoped_driver struct driver driver;
    struct error error;
    struct echo *echo = start(&driver, 0);
    /* Each answer advances the available index, so the work goes on with no vCPU running. */
    struct vring *ring = &driver.queues[0].ring;
    uint16_t *counts = (uint16_t *)(driver.memory.host + SPARE);
    for (int head = 0; head < DRIVER_QUEUE_SIZE / 2; head++) {
        counts[head] = head + 2;
        ring->desc[2 * head] = (struct vring_desc){SPARE + 2 * head, 2, NEXT, 2 * head + 1};
        ring->desc[2 * head + 1] =
            (struct vring_desc){driver_address(&driver, &ring->avail->idx), 2, WRITE, 0};
        ring->avail->ring[head] = 2 * head;
    }
    echo->awaits_rival = true;
    driver_offer_head(&driver, 0, 0);
    assert_succeeds(driver.device->operations->resume(driver.device, &error));
    while (__atomic_load_n(&echo->answers, __ATOMIC_SEQ_CST) == 0)
        sched_yield();
    driver.device->operations->quiesce(driver.device);
    unsigned answers = echo->answers;
    assert_succeeds(driver.device->operations->resume(driver.device, &error));
    assert_int_equal(answers, 1);
    while (__atomic_load_n(&echo->answers, __ATOMIC_SEQ_CST) < DRIVER_QUEUE_SIZE / 2)
        sched_yield();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(indexes_wrap_around),
        cmocka_unit_test(an_indirect_table_may_follow_direct_descriptors),
        cmocka_unit_test(interrupts_come_only_when_asked_for),
        cmocka_unit_test(what_the_device_writes_is_marked_dirty),
        cmocka_unit_test(corrupt_chains_stop_the_device_until_a_reset),
        cmocka_unit_test(corrupt_offers_stop_the_device),
        cmocka_unit_test(invalid_queues_never_become_ready),
        cmocka_unit_test(only_offered_modern_features_are_accepted),
        cmocka_unit_test(a_ready_queue_is_frozen_until_a_reset),
        cmocka_unit_test(accesses_of_any_width_stay_within_the_device),
        cmocka_unit_test(a_restore_repeats_the_notification_and_the_interrupt),
        cmocka_unit_test(damaged_state_is_refused_or_harmless),
        cmocka_unit_test(the_thread_loses_no_request_across_quiescing),
        cmocka_unit_test(a_ring_that_feeds_itself_cannot_put_off_quiescing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
