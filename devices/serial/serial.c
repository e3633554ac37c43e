#include "devices/serial/serial.h"

#include <linux/serial_reg.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "vmm/base/cleanup.h"

struct serial {
    struct device device;
    int interrupt_fd;
    serial_line_function *on_line;
    void *context;
    pthread_mutex_t lock;
    uint8_t registers[SERIAL_WINDOW_SIZE];
    bool interrupt_pending;
    char line[512];
    size_t line_size;
};

static void announce_empty_transmitter(struct serial *serial)
{
    serial->interrupt_pending = serial->registers[UART_IER] & UART_IER_THRI;
    if (serial->interrupt_pending)
        eventfd_write(serial->interrupt_fd, 1);
}

static void transmit(struct serial *serial, char byte)
{
    if (byte != '\r' && byte != '\n')
        serial->line[serial->line_size++] = byte;
    if (byte == '\n' || serial->line_size == sizeof serial->line) {
        serial->on_line(serial->context, serial->line, serial->line_size);
        serial->line_size = 0;
    }
}

static void write_register(struct serial *serial, uint64_t offset, uint8_t value)
{
    bool sets_speed = offset <= UART_DLM && (serial->registers[UART_LCR] & UART_LCR_DLAB);
    if (sets_speed)
        return;
    if (offset == UART_TX)
        transmit(serial, (char)value);
    else
        serial->registers[offset] = offset == UART_IER ? value & 0x0f : value;
    if (offset == UART_TX || offset == UART_IER)
        announce_empty_transmitter(serial);
}

static uint8_t read_register(struct serial *serial, uint64_t offset)
{
    switch (offset) {
    case UART_IIR: {
        bool pending = serial->interrupt_pending;
        serial->interrupt_pending = false;
        return pending ? UART_IIR_THRI : UART_IIR_NO_INT;
    }
    case UART_LSR:
        return UART_LSR_TEMT | UART_LSR_THRE;
    case UART_MSR:
        return UART_MSR_DCD | UART_MSR_DSR | UART_MSR_CTS;
    default:
        return serial->registers[offset];
    }
}

static void access_register(struct device *device, uint64_t offset, void *data, uint32_t size,
                            bool write)
{
    struct serial *serial = (struct serial *)device;
    if (!write)
        memset(data, 0, size);
    if (size != 1 || offset >= SERIAL_WINDOW_SIZE)
        return;
    pthread_mutex_lock(&serial->lock);
    if (write)
        write_register(serial, offset, *(uint8_t *)data);
    else
        *(uint8_t *)data = read_register(serial, offset);
    pthread_mutex_unlock(&serial->lock);
}

/* The port acts only when a vCPU calls it, so stopping those has quiesced it. */
static void quiesce(struct device *device)
{
    (void)device;
}

static bool resume(struct device *device, struct error *error)
{
    (void)device;
    (void)error;
    return true;
}

static void save(struct device *device, struct wire_writer *state)
{
    struct serial *serial = (struct serial *)device;
    wire_put_raw(state, serial->registers, sizeof serial->registers);
}

static bool restore(struct device *device, struct wire_reader *state, struct error *error)
{
    struct serial *serial = (struct serial *)device;
    wire_get_raw(state, serial->registers, sizeof serial->registers);
    announce_empty_transmitter(serial);
    return !state->failed || failure(error, "the saved serial port is invalid");
}

static void destroy(struct device *device)
{
    free(device);
}

struct device *serial_create(const struct device_wiring *wiring, serial_line_function *on_line,
                             void *context)
{
    static const struct device_operations operations = {
        access_register, quiesce, resume, save, restore, destroy,
    };
    struct serial *serial = allocate(1, sizeof *serial);
    serial->device.operations = &operations;
    serial->interrupt_fd = wiring->interrupt_fd;
    serial->on_line = on_line;
    serial->context = context;
    pthread_mutex_init(&serial->lock, NULL);
    return &serial->device;
}
