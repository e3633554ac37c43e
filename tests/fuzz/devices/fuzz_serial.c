/*
 * The serial port. An input is a saved state, then register accesses.
 *
 * Covers: devices/serial
 */
#include <linux/serial_reg.h>
#include <string.h>
#include <sys/eventfd.h>

#include "devices/serial/serial.h"
#include "tests/fuzz/fuzz.h"
#include "vmm/base/cleanup.h"

enum {
    LINE_LIMIT = 512
};

static void check_line(void *context, const char *line, size_t size)
{
    (void)context;
    fuzz_require(size <= LINE_LIMIT && !memchr(line, '\n', size) && !memchr(line, '\r', size));
}

static void access_register(struct device *serial, struct wire_reader *input)
{
    uint8_t offset = wire_get_u8(input), size = 1 + wire_get_u8(input) % 8;
    uint8_t writes = wire_get_u8(input);
    scoped_free uint8_t *data = allocate(size, 1);
    wire_get_raw(input, data, size);
    if (writes == 0) {
        serial->operations->access(serial, offset, data, size, false);
        /* Linux would spin on a transmitter that was ever busy. */
        fuzz_require(offset != UART_LSR || size != 1 || (*data & UART_LSR_THRE));
    }
    while (writes-- > 0)
        serial->operations->access(serial, offset, data, size, true);
}

void fuzz_one(const uint8_t *data, size_t size)
{
    struct wire_reader input = wire_reader_of(data, size);
    scoped_fd int interrupt_fd = eventfd(0, EFD_NONBLOCK);
    struct device *serial =
        serial_create(&(struct device_wiring){.interrupt_fd = interrupt_fd}, check_line, NULL);
    struct error error;
    if (serial->operations->restore(serial, &input, &error)) {
        fuzz_succeeds(serial->operations->resume(serial, &error));
        while (input.size > 0 && !input.failed)
            access_register(serial, &input);
        scoped_writer struct wire_writer state = {0};
        serial->operations->quiesce(serial);
        serial->operations->save(serial, &state);
        struct wire_reader saved = wire_reader_of(state.data, state.size);
        fuzz_succeeds(serial->operations->restore(serial, &saved, &error));
        fuzz_require(wire_finished(&saved));
    }
    serial->operations->destroy(serial);
}

static void put_access(struct wire_writer *seed, uint8_t offset, uint8_t writes, uint8_t value)
{
    wire_put_raw(seed, (uint8_t[]){offset, 0, writes, value}, 4);
}

void fuzz_seed(struct fuzz_seeds *seeds)
{
    struct wire_writer seed = {0};
    wire_put_u64(&seed, 0);
    put_access(&seed, UART_IER, 1, UART_IER_THRI);
    for (int round = 0; round < 3; round++)
        put_access(&seed, UART_TX, UINT8_MAX, 'x');
    put_access(&seed, UART_TX, 1, '\n');
    for (int offset = 0; offset <= SERIAL_WINDOW_SIZE; offset++)
        put_access(&seed, offset, 0, 0);
    fuzz_add_written(seeds, "long-line", &seed);
}
