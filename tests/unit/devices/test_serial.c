#include "tests/unit/devices/driver.h"

#include <linux/serial_reg.h>

#include "devices/serial/serial.h"

static void collect_line(void *context, const char *line, size_t size)
{
    wire_put_raw(context, line, size);
    wire_put_u8(context, '|');
}

static uint8_t get(struct driver *driver, uint64_t offset)
{
    uint8_t value = 0xee;
    driver->device->operations->access(driver->device, offset, &value, 1, false);
    return value;
}

static void put(struct driver *driver, uint64_t offset, uint8_t value)
{
    driver->device->operations->access(driver->device, offset, &value, 1, true);
}

static void output_comes_in_bounded_lines(unused_state)
{
    scoped_writer struct wire_writer lines = {0};
    scoped_driver struct driver driver;
    driver_open(&driver);
    driver.device = serial_create(&driver.wiring, collect_line, &lines);
    put(&driver, UART_LCR, UART_LCR_DLAB);
    put(&driver, UART_DLL, 'x');
    put(&driver, UART_LCR, 0);
    driver_write(&driver, UART_TX, 'x');
    put(&driver, SERIAL_WINDOW_SIZE, 'x');
    assert_int_equal(get(&driver, SERIAL_WINDOW_SIZE), 0);
    for (const char *text = "one\r\ntwo\n"; *text; text++)
        put(&driver, UART_TX, *text);
    assert_int_equal(lines.size, 8);
    assert_memory_equal(lines.data, "one|two|", 8);
    for (int count = 0; count < 1100; count++)
        put(&driver, UART_TX, 'y');
    assert_int_equal(lines.size, 8 + 2 * (512 + 1));
    assert_true(get(&driver, UART_LSR) & UART_LSR_THRE);
    assert_false(driver_interrupted(&driver));
}

static void the_transmitter_interrupts_again_after_a_restore(unused_state)
{
    scoped_writer struct wire_writer saved = {0};
    scoped_driver struct driver driver;
    struct error error;
    driver_open(&driver);
    driver.device = serial_create(&driver.wiring, collect_line, NULL);
    put(&driver, UART_IER, UART_IER_THRI);
    assert_true(driver_interrupted(&driver));
    assert_int_equal(get(&driver, UART_IIR), UART_IIR_THRI);
    assert_int_equal(get(&driver, UART_IIR), UART_IIR_NO_INT);
    driver_unplug(&driver, &saved);
    driver.device = serial_create(&driver.wiring, collect_line, NULL);
    assert_false(driver_restore(&driver, saved.data, saved.size - 1, &error));
    assert_succeeds(driver_restore(&driver, saved.data, saved.size, &error));
    assert_true(driver_interrupted(&driver));
    assert_int_equal(get(&driver, UART_IIR), UART_IIR_THRI);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(output_comes_in_bounded_lines),
        cmocka_unit_test(the_transmitter_interrupts_again_after_a_restore),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
