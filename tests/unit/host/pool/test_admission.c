/* The queue, through reservations, which need no guest. */
#include "tests/unit/unit.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "vmm/base/document.h"
#include "vmm/base/units.h"
#include "vmm/host/pool/pool.h"

enum {
    NEVER = 3600 * 1000
};

static struct pools *make_pools(uint32_t queue, uint64_t milliseconds)
{
    static char home[] = ".";
    static struct runtime runtime = {.locations.home = home};
    return pools_create(&runtime,
                        &(struct pool_settings){.limits = {2, GIBIBYTE, queue, milliseconds}});
}

static int64_t figure(struct pools *pools, const char *key)
{
    scoped_json json_t *description = pools_describe(pools);
    return document_get_integer(description, key);
}

/* Returns the code of the error, or 0, and keeps nothing. */
static int try_reserving(struct pools *pools, uint32_t count, uint64_t memory)
{
    scoped_reservation struct reservation reservation = {0};
    struct error error;
    return pools_reserve(pools, count, memory, &reservation, &error) ? 0 : error.code;
}

struct waiter {
    struct pools *pools;
    uint32_t count;
    pthread_t thread;
    struct reservation reservation;
    struct error error;
};

static void *wait_for_room(void *context)
{
    struct waiter *waiter = context;
    pools_reserve(waiter->pools, waiter->count, MEBIBYTE, &waiter->reservation, &waiter->error);
    return NULL;
}

static void enqueue(struct waiter *waiter, struct pools *pools, uint32_t count)
{
    int64_t before = figure(pools, "queued");
    *waiter = (struct waiter){.pools = pools, .count = count};
    assert_int_equal(pthread_create(&waiter->thread, NULL, wait_for_room, waiter), 0);
    while (figure(pools, "queued") == before)
        usleep(1000);
}

static void test_count_and_memory_both_limit(unused_state)
{
    struct error error;
    scoped(pools_cleanup) struct pools *pools = make_pools(0, NEVER);
    scoped_reservation struct reservation held = {0};
    assert_succeeds(pools_reserve(pools, 1, 768 * MEBIBYTE, &held, &error));
    assert_int_equal(try_reserving(pools, 1, 256 * MEBIBYTE), 0);
    assert_int_equal(try_reserving(pools, 1, 257 * MEBIBYTE), EBUSY);
    assert_int_equal(try_reserving(pools, 2, MEBIBYTE), EBUSY);
    assert_int_equal(try_reserving(pools, 3, MEBIBYTE), EINVAL);
    assert_int_equal(try_reserving(pools, 1, 2 * GIBIBYTE), EINVAL);
    assert_int_equal(figure(pools, "refused"), 2);
}

static void test_queue_is_bounded_and_keeps_its_order(unused_state)
{
    struct error error;
    scoped(pools_cleanup) struct pools *pools = make_pools(2, NEVER);
    scoped_reservation struct reservation held = {0};
    struct waiter large, small;
    assert_succeeds(pools_reserve(pools, 1, MEBIBYTE, &held, &error));
    enqueue(&large, pools, 2);
    enqueue(&small, pools, 1); /* it would fit, but the other came first */
    assert_int_equal(try_reserving(pools, 1, MEBIBYTE), EBUSY);
    reservation_release(&held);
    pthread_join(large.thread, NULL);
    assert_int_equal(large.reservation.count, 2);
    pools_drain(pools);
    pthread_join(small.thread, NULL);
    assert_int_equal(small.error.code, ESHUTDOWN);
    reservation_release(&large.reservation);
    assert_int_equal(figure(pools, "sandboxes"), 0);
}

static void test_wait_runs_out(unused_state)
{
    struct error error;
    scoped(pools_cleanup) struct pools *pools = make_pools(1, 1);
    scoped_reservation struct reservation held = {0};
    assert_succeeds(pools_reserve(pools, 2, MEBIBYTE, &held, &error));
    assert_int_equal(try_reserving(pools, 1, MEBIBYTE), EBUSY);
}

static void test_sandbox_counts_once_and_until_it_is_gone(unused_state)
{
    struct error error;
    scoped(pools_cleanup) struct pools *pools = make_pools(1, NEVER);
    scoped_reservation struct reservation held = {0};
    char name[] = "removed-by-hand";
    const struct sandbox sandbox = {.name = name, .specification.shape.memory = GIBIBYTE};
    assert_succeeds(pools_reserve(pools, 1, GIBIBYTE, &held, &error));
    pools_account(pools, &held, &sandbox);
    pools_account(pools, NULL, &sandbox);
    assert_int_equal(figure(pools, "sandboxes"), 1);
    assert_int_equal(figure(pools, "memory"), GIBIBYTE);
    assert_int_equal(try_reserving(pools, 1, GIBIBYTE), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(test_count_and_memory_both_limit),
        scratch_test(test_queue_is_bounded_and_keeps_its_order),
        scratch_test(test_wait_runs_out),
        scratch_test(test_sandbox_counts_once_and_until_it_is_gone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
