#include "vmm/monitor/machine/x86_64/mp_table.h"

#include "vmm/monitor/machine/x86_64/layout.h"

enum {
    ENTRY_PROCESSOR,
    ENTRY_BUS,
    ENTRY_IO_APIC,
    ENTRY_IO_INTERRUPT,
    ENTRY_LOCAL_INTERRUPT
};
enum {
    INTERRUPT_VECTORED = 0,
    INTERRUPT_NMI = 1,
    INTERRUPT_EXTERNAL = 3
};
enum {
    REVISION = 4,
    POINTER_SIZE = 16,
    HEADER_SIZE = 44,
    ENABLED = 1,
    BOOTS = 2,
    IO_APIC_ID = 0,
    ISA_INTERRUPTS = 16,
    ALL_APICS = 0xff,
};

static void put_zeros(struct wire_writer *table, size_t count)
{
    while (count--)
        wire_put_u8(table, 0);
}

static void put_interrupt(struct wire_writer *entries, uint8_t entry, uint8_t kind, uint8_t source,
                          uint8_t apic, uint8_t pin)
{
    /* No flags: as on the ISA bus, edge-triggered and active high. */
    const uint8_t bytes[] = {entry, kind, 0, 0, 0, source, apic, pin};
    wire_put_raw(entries, bytes, sizeof bytes);
}

static uint16_t put_entries(struct wire_writer *entries, uint32_t vcpu_count)
{
    for (uint32_t vcpu = 0; vcpu < vcpu_count; vcpu++) {
        const uint8_t processor[20] = {ENTRY_PROCESSOR, vcpu, 0x14, ENABLED | (vcpu ? 0 : BOOTS)};
        wire_put_raw(entries, processor, sizeof processor);
    }
    wire_put_raw(entries, (uint8_t[]){ENTRY_BUS, 0, 'I', 'S', 'A', ' ', ' ', ' '}, 8);
    wire_put_raw(entries, (uint8_t[]){ENTRY_IO_APIC, IO_APIC_ID, 0x11, ENABLED}, 4);
    wire_put_u32(entries, IO_APIC_ADDRESS);
    for (int line = 0; line < ISA_INTERRUPTS; line++)
        put_interrupt(entries, ENTRY_IO_INTERRUPT, INTERRUPT_VECTORED, line, IO_APIC_ID, line);
    put_interrupt(entries, ENTRY_LOCAL_INTERRUPT, INTERRUPT_EXTERNAL, 0, 0, 0);
    put_interrupt(entries, ENTRY_LOCAL_INTERRUPT, INTERRUPT_NMI, 0, ALL_APICS, 1);
    return vcpu_count + 2 + ISA_INTERRUPTS + 2;
}

static void set_checksum(uint8_t *bytes, size_t size, size_t position)
{
    uint8_t sum = 0;
    for (size_t index = 0; index < size; index++)
        sum += bytes[index];
    bytes[position] = -sum;
}

void mp_table_build(struct wire_writer *table, uint32_t vcpu_count)
{
    scoped_writer struct wire_writer entries = {0};
    uint16_t entry_count = put_entries(&entries, vcpu_count);

    wire_put_raw(table, "_MP_", 4);
    wire_put_u32(table, MP_TABLE_ADDRESS + POINTER_SIZE);
    wire_put_u8(table, POINTER_SIZE / 16);
    wire_put_u8(table, REVISION);
    put_zeros(table, 6); /* checksum, features */
    set_checksum(table->data, POINTER_SIZE, 10);

    wire_put_raw(table, "PCMP", 4);
    wire_put_u16(table, HEADER_SIZE + entries.size);
    wire_put_u8(table, REVISION);
    put_zeros(table, 1); /* checksum */
    wire_put_raw(table, "CORDON  MICROVM     ", 20);
    put_zeros(table, 6); /* no maker's table */
    wire_put_u16(table, entry_count);
    wire_put_u32(table, LOCAL_APIC_ADDRESS);
    put_zeros(table, 4); /* no extended table */
    wire_put_raw(table, entries.data, entries.size);
    set_checksum(table->data + POINTER_SIZE, table->size - POINTER_SIZE, 7);
}
