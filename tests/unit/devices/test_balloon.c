#include "tests/unit/devices/driver.h"

#include <linux/virtio_balloon.h>

#include "devices/balloon/balloon.h"

enum {
    QUEUE_REPORTING = 2
};

static void release(void *context, void *host, size_t size)
{
    (void)context;
    check_expected_ptr(host);
    check_expected(size);
}

static void only_the_writable_ranges_of_a_report_are_released(unused_state)
{
    scoped_driver struct driver driver;
    struct error error;
    driver_open(&driver);
    driver.device = balloon_create(&driver.wiring, release, NULL, &error);
    driver_start(&driver, FEATURE(VIRTIO_BALLOON_F_REPORTING));
    const struct buffer ranges[] = {driver_readable(&driver, NULL, 4096),
                                    driver_writable(&driver, 2 << 20),
                                    driver_writable(&driver, 4 << 20)};
    for (uint32_t queue = 0; queue <= QUEUE_REPORTING; queue++) {
        for (size_t index = 1; queue == QUEUE_REPORTING && index < 3; index++) {
            expect_value(release, host, ranges[index].bytes);
            expect_value(release, size, ranges[index].size);
        }
        struct vring_used_elem used;
        driver_offer(&driver, queue, ranges, 3);
        driver_run(&driver);
        assert_true(driver_take(&driver, queue, &used));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_writable_ranges_of_a_report_are_released),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
