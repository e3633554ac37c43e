#include "vmm/monitor/machine/x86_64/interrupts.h"

#include <string.h>

#include "vmm/monitor/machine/x86_64/layout.h"

enum {
    FIRST_PIC_PORT = 0x20,
    SECOND_PIC_PORT = 0xa0,

    /* The IO-APIC has two words in memory: one selects a register, and the other is that one. */
    SELECTOR_OFFSET = 0,
    WINDOW_OFFSET = 0x10,
    REGISTER_IDENTIFIER = 0,
    REGISTER_VERSION = 1,
    REGISTER_ARBITRATION = 2,
    REGISTER_FIRST_LINE = 0x10, /* two for each */
    LINE_COUNT = KVM_IOAPIC_NUM_PINS,
    VERSION = (LINE_COUNT - 1) << 16 | 0x11,

    /* In a line's entry. */
    VECTOR_AND_DELIVERY_MODE = 0x7ff, /* as in a message */
    LOGICAL_DESTINATION = 1 << 11,
    READ_ONLY = 1 << 12 | 1 << 14,
    MASKED = 1 << 16,
    DESTINATION_SHIFT = 56,
};

struct controllers {
    pthread_mutex_t lock;
    struct kvm_irqchip chips[KVM_NR_IRQCHIPS];
};

static struct kvm_ioapic_state *io_apic_of(const struct machine *machine)
{
    return &((struct controllers *)machine->controller)->chips[KVM_IRQCHIP_IOAPIC].chip.ioapic;
}

bool interrupts_create(struct machine *machine, struct error *error)
{
    struct controllers *controllers = allocate(1, sizeof *controllers);
    machine->controller = controllers;
    pthread_mutex_init(&controllers->lock, NULL);
    for (uint32_t chip = 0; chip < KVM_NR_IRQCHIPS; chip++)
        controllers->chips[chip].chip_id = chip;
    struct kvm_ioapic_state *io_apic = io_apic_of(machine);
    io_apic->base_address = IO_APIC_ADDRESS;
    for (size_t line = 0; line < LINE_COUNT; line++)
        io_apic->redirtbl[line].bits = MASKED;
    /* With no lines reserved, KVM never stops a vCPU to report the end of an interrupt. */
    const struct kvm_enable_cap split = {.cap = KVM_CAP_SPLIT_IRQCHIP};
    return kvm_call(machine->vm_fd, KVM_ENABLE_CAP, &split, error);
}

/* A masked line has no route, so its edges are lost, as they are in a real IO-APIC. */
static bool route_lines(const struct machine *machine, struct error *error)
{
    scoped_free struct kvm_irq_routing *table =
        allocate(1, sizeof *table + LINE_COUNT * sizeof table->entries[0]);
    for (uint32_t line = 0; line < LINE_COUNT; line++) {
        uint64_t entry = io_apic_of(machine)->redirtbl[line].bits;
        if (entry & MASKED)
            continue;
        table->entries[table->nr++] = (struct kvm_irq_routing_entry){
            .gsi = line,
            .type = KVM_IRQ_ROUTING_MSI,
            .u.msi.address_lo = LOCAL_APIC_ADDRESS | entry >> DESTINATION_SHIFT << 12 |
                                (entry & LOGICAL_DESTINATION ? 1 << 2 : 0),
            .u.msi.data = entry & VECTOR_AND_DELIVERY_MODE,
        };
    }
    return kvm_call(machine->vm_fd, KVM_SET_GSI_ROUTING, table, error);
}

static uint32_t read_register(const struct kvm_ioapic_state *io_apic)
{
    uint32_t half = io_apic->ioregsel - REGISTER_FIRST_LINE;
    if (half < 2 * LINE_COUNT)
        return io_apic->redirtbl[half / 2].bits >> half % 2 * 32;
    if (io_apic->ioregsel == REGISTER_IDENTIFIER || io_apic->ioregsel == REGISTER_ARBITRATION)
        return io_apic->id << 24;
    return io_apic->ioregsel == REGISTER_VERSION ? VERSION : UINT32_MAX;
}

static void write_register(const struct machine *machine, uint32_t value)
{
    struct kvm_ioapic_state *io_apic = io_apic_of(machine);
    uint32_t half = io_apic->ioregsel - REGISTER_FIRST_LINE;
    if (io_apic->ioregsel == REGISTER_IDENTIFIER)
        io_apic->id = value >> 24 & 0xf;
    if (half >= 2 * LINE_COUNT)
        return;
    uint64_t before = io_apic->redirtbl[half / 2].bits;
    uint64_t after = half % 2 ? (uint64_t)value << 32 | (uint32_t)before
                              : before >> 32 << 32 | (value & ~READ_ONLY);
    io_apic->redirtbl[half / 2].bits = after;
    struct error error;
    if (after != before && !(after & before & MASKED) && !route_lines(machine, &error))
        machine->config.stopped(machine->config.context, error.message);
}

static void access_io_apic(const struct machine *machine, bool selects, void *data, bool write)
{
    struct kvm_ioapic_state *io_apic = io_apic_of(machine);
    uint32_t value = selects ? io_apic->ioregsel : read_register(io_apic);
    if (!write) {
        memcpy(data, &value, sizeof value);
        return;
    }
    memcpy(&value, data, sizeof value);
    if (selects)
        io_apic->ioregsel = value & 0xff;
    else
        write_register(machine, value);
}

/*
 * No line leads to the PICs. Linux numbers the first 16 lines as the command line does only if it
 * finds them, which it does by reading back a mask.
 */
static void access_pic(struct kvm_pic_state *pic, bool masks, uint8_t *data, bool write)
{
    if (!write)
        *data = masks ? pic->imr : 0;
    else if (masks)
        pic->imr = *data;
}

bool architecture_access(struct machine *machine, bool port_space, uint64_t address, void *data,
                         uint32_t size, bool write)
{
    struct controllers *controllers = machine->controller;
    uint64_t port = address & ~UINT64_C(1), offset = address - IO_APIC_ADDRESS;
    bool answers = port_space ? size == 1 && (port == FIRST_PIC_PORT || port == SECOND_PIC_PORT)
                              : size == 4 && (offset == SELECTOR_OFFSET || offset == WINDOW_OFFSET);
    if (!answers)
        return false;
    pthread_mutex_lock(&controllers->lock);
    if (port_space)
        access_pic(&controllers->chips[port == SECOND_PIC_PORT].chip.pic, address & 1, data, write);
    else
        access_io_apic(machine, offset == SELECTOR_OFFSET, data, write);
    pthread_mutex_unlock(&controllers->lock);
    return true;
}

void interrupts_save(const struct machine *machine, struct wire_writer *state)
{
    const struct controllers *controllers = machine->controller;
    for (size_t chip = 0; chip < KVM_NR_IRQCHIPS; chip++)
        wire_put_bytes(state, &controllers->chips[chip], sizeof controllers->chips[chip]);
}

bool interrupts_restore(struct machine *machine, struct wire_reader *state, struct error *error)
{
    struct controllers *controllers = machine->controller;
    for (size_t chip = 0; chip < KVM_NR_IRQCHIPS; chip++) {
        struct wire_reader bytes = wire_get_bytes(state);
        wire_get_raw(&bytes, &controllers->chips[chip], sizeof controllers->chips[chip]);
        if (!wire_finished(&bytes) || controllers->chips[chip].chip_id != chip)
            return failure(error, "the saved interrupt controllers are invalid");
    }
    return route_lines(machine, error);
}
