/* Linux's 64-bit boot protocol: the first vCPU enters the kernel in long mode, with no firmware. */
#include "vmm/monitor/machine/architecture.h"

#include <asm/bootparam.h>
#include <asm/processor-flags.h>
#include <inttypes.h>
#include <string.h>

#include "vmm/base/io.h"
#include "vmm/monitor/machine/x86_64/baseline.h"
#include "vmm/monitor/machine/x86_64/kernel_image.h"
#include "vmm/monitor/machine/x86_64/layout.h"
#include "vmm/monitor/machine/x86_64/mp_table.h"
#include "vmm/monitor/machine/x86_64/msr.h"

enum {
    CODE_SELECTOR = 0x10,
    DATA_SELECTOR = 0x18,
    TASK_SELECTOR = 0x20,
    GDT_SIZE = 0x30
};

static bool write_command_line(struct machine *machine, const char *options)
{
    /*
     * With nothing to reset through, a triple fault ends the machine. The watchdog would wake an
     * idle guest twice a second, to compare two clocks that both come from the host's counter.
     * Per-CPU memory would otherwise grow by 2 MiB at a time, with 4 MiB of tables to clear.
     * /sys/kernel/slab, which is for debugging the kernel, would be two thirds of all in /sys.
     * Huge pages of 256 KiB save nearly as much as those of 2 MiB, waste less, and need no thread.
     */
    scoped_free char *line =
        text_format("console=ttyS0 reboot=t tsc=nowatchdog percpu_alloc=page "
                    "initcall_blacklist=slab_late_init thp_anon=256K:always %s",
                    options);
    for (uint32_t index = 0; index < machine->virtio_count; index++) {
        struct placement placement = architecture_place(MACHINE_SLOT_VIRTIO, index);
        text_append(&line, " virtio_mmio.device=4K@%#" PRIx64 ":%u", placement.address,
                    placement.interrupt);
    }
    return guest_memory_write(machine->config.memory, COMMAND_LINE_ADDRESS, line, strlen(line) + 1);
}

static bool write_random_seed(struct guest_memory *memory)
{
    enum {
        SETUP_RANDOM_SEED = 9,
        SEED_SIZE = 32
    };
    scoped_writer struct wire_writer setup = {0};
    wire_put_u64(&setup, 0); /* the end of the list */
    wire_put_u32(&setup, SETUP_RANDOM_SEED);
    wire_put_u32(&setup, SEED_SIZE);
    io_random(wire_extend(&setup, SEED_SIZE), SEED_SIZE);
    return guest_memory_write(memory, RANDOM_SEED_ADDRESS, setup.data, setup.size);
}

static void add_usable_memory(struct boot_params *parameters, uint64_t address, uint64_t size)
{
    enum {
        USABLE = 1
    };
    if (size > 0)
        parameters->e820_table[parameters->e820_entries++] =
            (struct boot_e820_entry){address, size, USABLE};
}

static bool write_boot_parameters(struct guest_memory *memory, const struct loaded_kernel *kernel)
{
    struct boot_params parameters = {
        .hdr.boot_flag = 0xaa55,
        .hdr.header = 0x53726448,
        .hdr.version = 0x020f,
        .hdr.type_of_loader = 0xff,
        .hdr.cmd_line_ptr = COMMAND_LINE_ADDRESS,
        .hdr.ramdisk_image = (uint32_t)kernel->initramfs_address,
        .hdr.ramdisk_size = (uint32_t)kernel->initramfs_size,
        .hdr.setup_data = RANDOM_SEED_ADDRESS,
    };
    add_usable_memory(&parameters, 0, MP_TABLE_ADDRESS);
    add_usable_memory(&parameters, HIGH_MEMORY, memory->regions[0].size - HIGH_MEMORY);
    add_usable_memory(&parameters, memory->regions[1].address, memory->regions[1].size);
    return guest_memory_write(memory, BOOT_PARAMETERS_ADDRESS, &parameters, sizeof parameters);
}

/* The first GiB, mapped to itself in 2 MiB pages, and flat segments. */
static bool write_processor_tables(struct guest_memory *memory)
{
    enum {
        ENTRIES = 512,
        PRESENT_WRITABLE = 0x3,
        LARGE = 0x80
    };
    uint64_t tables[3][ENTRIES] = {
        {(PAGE_TABLES_ADDRESS + sizeof tables[0]) | PRESENT_WRITABLE},
        {(PAGE_TABLES_ADDRESS + 2 * sizeof tables[0]) | PRESENT_WRITABLE},
    };
    for (uint64_t index = 0; index < ENTRIES; index++)
        tables[2][index] = index << 21 | LARGE | PRESENT_WRITABLE;
    const uint64_t gdt[GDT_SIZE / 8] = {
        [CODE_SELECTOR / 8] = 0x00af9b000000ffff,
        [DATA_SELECTOR / 8] = 0x00cf93000000ffff,
        [TASK_SELECTOR / 8] = 0x00008b0000000067,
    };
    return guest_memory_write(memory, PAGE_TABLES_ADDRESS, tables, sizeof tables) &&
           guest_memory_write(memory, GDT_ADDRESS, gdt, sizeof gdt);
}

static bool enter_long_mode(const struct vcpu *vcpu, uint64_t entry, struct error *error)
{
    enum {
        EFER_LONG_MODE_ENABLED = 1 << 8,
        EFER_LONG_MODE_ACTIVE = 1 << 10
    };
    struct kvm_sregs special;
    if (!kvm_call(vcpu->fd, KVM_GET_SREGS, &special, error))
        return false;
    /*
     * Intel checks at entry what AMD lets pass: types have their accessed bit, a limit above
     * 1 MiB has page granularity, 64-bit code is not also 32-bit, and TR is a busy 64-bit TSS.
     */
    const struct kvm_segment flat = {.limit = UINT32_MAX, .present = 1, .s = 1, .g = 1};
    special.cs = special.ds = flat;
    special.cs.selector = CODE_SELECTOR;
    special.cs.type = 0xb;
    special.cs.l = 1;
    special.ds.selector = DATA_SELECTOR;
    special.ds.type = 0x3;
    special.ds.db = 1;
    special.es = special.fs = special.gs = special.ss = special.ds;
    special.tr =
        (struct kvm_segment){.selector = TASK_SELECTOR, .limit = 0x67, .type = 0xb, .present = 1};
    special.gdt = (struct kvm_dtable){.base = GDT_ADDRESS, .limit = GDT_SIZE - 1};
    special.idt = (struct kvm_dtable){0};
    special.cr0 = X86_CR0_PE | X86_CR0_ET | X86_CR0_NE | X86_CR0_PG;
    special.cr3 = PAGE_TABLES_ADDRESS;
    special.cr4 = X86_CR4_PAE;
    special.efer = EFER_LONG_MODE_ENABLED | EFER_LONG_MODE_ACTIVE;
    const struct kvm_regs registers = {
        .rip = entry,
        .rsi = BOOT_PARAMETERS_ADDRESS,
        .rsp = PAGE_TABLES_ADDRESS,
        .rflags = X86_EFLAGS_FIXED,
    };
    return kvm_call(vcpu->fd, KVM_SET_SREGS, &special, error) &&
           kvm_call(vcpu->fd, KVM_SET_REGS, &registers, error);
}

static bool prepare_vcpus(struct machine *machine, struct error *error)
{
    enum {
        FAST_STRINGS = 1
    };
    /*
     * The counter starts high because, up to Linux 6.6, KVM takes a value within a second of a
     * new vCPU's zero for an attempt to synchronise, and would not restore a young template's.
     */
    const struct msr_list registers = {
        .header.nmsrs = 2,
        .entries = {{.index = MSR_MISCELLANEOUS_ENABLE, .data = FAST_STRINGS},
                    {.index = MSR_TIME_STAMP_COUNTER, .data = UINT64_C(1) << 36}},
    };
    scoped_free struct cpuid_table *cpuid = allocate(1, sizeof *cpuid);
    if (!cpuid_for_guest(machine, cpuid, error))
        return false;
    features_withhold(cpuid);
    if (!baseline_impose(cpuid, machine->config.cpu_baseline, machine->config.memory->size,
                         error) ||
        !cpuid_apply(machine, cpuid, error))
        return false;
    machine->processor = take_pointer(&cpuid);
    for (uint32_t index = 0; index < machine->config.vcpu_count; index++) {
        if (!msr_write(&machine->vcpus[index], &registers, error))
            return false;
    }
    return true;
}

bool machine_load_kernel(struct machine *machine, const struct machine_boot *boot,
                         struct error *error)
{
    struct guest_memory *memory = machine->config.memory;
    struct loaded_kernel kernel;
    if (!boot_files_load(memory, kernel_image_load, boot->kernel_path, boot->initramfs_path,
                         &kernel, error))
        return false;
    scoped_writer struct wire_writer mp_table = {0};
    mp_table_build(&mp_table, machine->config.vcpu_count);
    if (!write_command_line(machine, boot->command_line) || !write_random_seed(memory) ||
        !write_boot_parameters(memory, &kernel) || !write_processor_tables(memory) ||
        !guest_memory_write(memory, MP_TABLE_ADDRESS, mp_table.data, mp_table.size))
        return failure(error, "the guest's memory is too small to boot in");
    return prepare_vcpus(machine, error) &&
           enter_long_mode(&machine->vcpus[0], kernel.entry, error);
}
