/* Linux's arm64 boot protocol: the first vCPU enters the Image with a device tree, at EL1. */
#include "vmm/monitor/machine/architecture.h"

#include <sys/param.h>

#include "vmm/base/io.h"
#include "vmm/monitor/machine/arm64/device_tree.h"
#include "vmm/monitor/machine/arm64/image.h"
#include "vmm/monitor/machine/arm64/registers.h"

/* Linux maps the tree in blocks of up to this size, so nothing else may share one. */
#define TREE_ALIGNMENT (UINT64_C(2) << 20)

static bool describe_machine(const struct machine *machine, struct device_tree_contents *contents,
                             struct error *error)
{
    contents->memory_size = machine->config.memory->size;
    contents->serial = architecture_place(MACHINE_SLOT_SERIAL, 0);
    contents->virtio_count = machine->virtio_count;
    for (uint32_t index = 0; index < machine->virtio_count; index++)
        contents->virtio[index] = architecture_place(MACHINE_SLOT_VIRTIO, index);
    contents->vcpu_count = machine->config.vcpu_count;
    for (uint32_t index = 0; index < contents->vcpu_count; index++) {
        if (!registers_read_affinity(&machine->vcpus[index], &contents->affinities[index], error))
            return false;
    }
    io_random(contents->random_seed, sizeof contents->random_seed);
    return true;
}

bool machine_load_kernel(struct machine *machine, const struct machine_boot *boot,
                         struct error *error)
{
    struct guest_memory *memory = machine->config.memory;
    scoped_free char *command_line = text_format("console=ttyS0 %s", boot->command_line);
    struct device_tree_contents contents = {.command_line = command_line};
    struct loaded_kernel *kernel = &contents.kernel;
    scoped_writer struct wire_writer tree = {0};
    if (!boot_files_load(memory, image_load, boot->kernel_path, boot->initramfs_path, kernel,
                         error) ||
        !describe_machine(machine, &contents, error) || !device_tree_build(&contents, &tree, error))
        return false;
    uint64_t address = roundup(kernel->initramfs_address + kernel->initramfs_size, TREE_ALIGNMENT);
    if (!guest_memory_write(memory, address, tree.data, tree.size))
        return failure(error, "the guest's memory is too small to boot in");
    /* A reset vCPU is already as the protocol asks: MMU off, interrupts masked, registers zero. */
    return registers_write(&machine->vcpus[0], CORE_REGISTER(regs[0]), address, error) &&
           registers_write(&machine->vcpus[0], CORE_REGISTER(pc), kernel->entry, error);
}
