/* Nodes and properties follow Linux's Documentation/devicetree/bindings. */
#include "vmm/monitor/machine/arm64/device_tree.h"

#include <inttypes.h>
#include <libfdt.h>

#include "vmm/monitor/machine/arm64/layout.h"

enum {
    GIC_HANDLE = 1,
    /* An interrupt is three cells: one of these kinds, a number, and one of these triggers. */
    SHARED = 0,
    PRIVATE = 1,
    RISING_EDGE = 1,
    HIGH_LEVEL = 4,
};

/* Keeps libfdt's first complaint, so that a whole tree is written and checked once. */
struct builder {
    void *tree;
    int status;
};

static void check(struct builder *builder, int status)
{
    if (builder->status == 0)
        builder->status = status;
}

static void begin(struct builder *builder, const char *name)
{
    check(builder, fdt_begin_node(builder->tree, name));
}

static void begin_at(struct builder *builder, const char *name, uint64_t address)
{
    scoped_free char *full_name = text_format("%s@%" PRIx64, name, address);
    begin(builder, full_name);
}

static void end(struct builder *builder)
{
    check(builder, fdt_end_node(builder->tree));
}

static void put_bytes(struct builder *builder, const char *name, const void *bytes, size_t size)
{
    check(builder, fdt_property(builder->tree, name, bytes, (int)size));
}

static void put_flag(struct builder *builder, const char *name)
{
    put_bytes(builder, name, "", 0);
}

static void put_text(struct builder *builder, const char *name, const char *text)
{
    put_bytes(builder, name, text, strlen(text) + 1);
}

static void put_u32(struct builder *builder, const char *name, uint32_t value)
{
    check(builder, fdt_property_u32(builder->tree, name, value));
}

static void put_u64(struct builder *builder, const char *name, uint64_t value)
{
    check(builder, fdt_property_u64(builder->tree, name, value));
}

static void put_range(struct builder *builder, uint64_t address, uint64_t size)
{
    const fdt64_t range[] = {cpu_to_fdt64(address), cpu_to_fdt64(size)};
    put_bytes(builder, "reg", range, sizeof range);
}

static void add_chosen(struct builder *builder, const struct device_tree_contents *contents)
{
    const struct loaded_kernel *kernel = &contents->kernel;
    scoped_free char *console = text_format("/serial@%" PRIx64, contents->serial.address);
    begin(builder, "chosen");
    put_text(builder, "bootargs", contents->command_line);
    put_text(builder, "stdout-path", console);
    put_u64(builder, "linux,initrd-start", kernel->initramfs_address);
    put_u64(builder, "linux,initrd-end", kernel->initramfs_address + kernel->initramfs_size);
    put_bytes(builder, "rng-seed", contents->random_seed, sizeof contents->random_seed);
    end(builder);
}

static void add_memory(struct builder *builder, uint64_t size)
{
    begin_at(builder, "memory", MEMORY_ADDRESS);
    put_text(builder, "device_type", "memory");
    put_range(builder, MEMORY_ADDRESS, size);
    end(builder);
}

static void add_processors(struct builder *builder, const struct device_tree_contents *contents)
{
    begin(builder, "cpus");
    put_u32(builder, "#address-cells", 1);
    put_u32(builder, "#size-cells", 0);
    for (uint32_t index = 0; index < contents->vcpu_count; index++) {
        begin_at(builder, "cpu", contents->affinities[index]);
        put_text(builder, "device_type", "cpu");
        put_text(builder, "compatible", "arm,armv8");
        put_u32(builder, "reg", contents->affinities[index]);
        put_text(builder, "enable-method", "psci");
        end(builder);
    }
    end(builder);
}

/* KVM itself answers the calls that start a vCPU, and that reset or power off the machine. */
static void add_power_interface(struct builder *builder)
{
    static const char versions[] = "arm,psci-1.0\0arm,psci-0.2";
    begin(builder, "psci");
    put_bytes(builder, "compatible", versions, sizeof versions);
    put_text(builder, "method", "hvc");
    end(builder);
}

static void add_interrupt_controller(struct builder *builder, uint32_t vcpu_count)
{
    const fdt64_t ranges[] = {
        cpu_to_fdt64(GIC_DISTRIBUTOR_ADDRESS),
        cpu_to_fdt64(GIC_DISTRIBUTOR_SIZE),
        cpu_to_fdt64(GIC_REDISTRIBUTORS_ADDRESS),
        cpu_to_fdt64(GIC_REDISTRIBUTOR_SIZE * vcpu_count),
    };
    begin_at(builder, "interrupt-controller", GIC_DISTRIBUTOR_ADDRESS);
    put_text(builder, "compatible", "arm,gic-v3");
    put_bytes(builder, "reg", ranges, sizeof ranges);
    put_flag(builder, "interrupt-controller");
    put_u32(builder, "#interrupt-cells", 3);
    put_u32(builder, "#address-cells", 0);
    put_u32(builder, "phandle", GIC_HANDLE);
    end(builder);
}

static void add_timer(struct builder *builder)
{
    /* The secure, physical, virtual and hypervisor timers, on the lines that KVM gives them. */
    static const uint32_t lines[] = {13, 14, 11, 10};
    fdt32_t interrupts[ARRAY_LENGTH(lines)][3];
    for (size_t index = 0; index < ARRAY_LENGTH(lines); index++) {
        interrupts[index][0] = cpu_to_fdt32(PRIVATE);
        interrupts[index][1] = cpu_to_fdt32(lines[index]);
        interrupts[index][2] = cpu_to_fdt32(HIGH_LEVEL);
    }
    begin(builder, "timer");
    put_text(builder, "compatible", "arm,armv8-timer");
    put_bytes(builder, "interrupts", interrupts, sizeof interrupts);
    /* Otherwise Linux, having no other timer to wake it, keeps ticking while idle. */
    put_flag(builder, "always-on");
    end(builder);
}

/* A write to a device's eventfd is an edge. */
static void begin_device(struct builder *builder, const char *name, const char *compatible,
                         const struct placement *placement)
{
    const fdt32_t interrupt[] = {cpu_to_fdt32(SHARED), cpu_to_fdt32(placement->interrupt),
                                 cpu_to_fdt32(RISING_EDGE)};
    begin_at(builder, name, placement->address);
    put_text(builder, "compatible", compatible);
    put_range(builder, placement->address, placement->size);
    put_bytes(builder, "interrupts", interrupt, sizeof interrupt);
}

static void add_devices(struct builder *builder, const struct device_tree_contents *contents)
{
    enum {
        USUAL_SERIAL_HERTZ = 1843200
    };
    begin_device(builder, "serial", "ns8250", &contents->serial);
    put_u32(builder, "clock-frequency", USUAL_SERIAL_HERTZ);
    end(builder);
    /* Linux probes them in this order, which decides the disks' names. */
    for (uint32_t index = 0; index < contents->virtio_count; index++) {
        begin_device(builder, "virtio", "virtio,mmio", &contents->virtio[index]);
        put_flag(builder, "dma-coherent");
        end(builder);
    }
}

static void add_root(struct builder *builder, const struct device_tree_contents *contents)
{
    begin(builder, "");
    put_text(builder, "compatible", "linux,dummy-virt");
    put_text(builder, "model", "Cordon");
    put_u32(builder, "#address-cells", 2);
    put_u32(builder, "#size-cells", 2);
    put_u32(builder, "interrupt-parent", GIC_HANDLE);
    add_chosen(builder, contents);
    add_memory(builder, contents->memory_size);
    add_processors(builder, contents);
    add_power_interface(builder);
    add_interrupt_controller(builder, contents->vcpu_count);
    add_timer(builder);
    add_devices(builder, contents);
    end(builder);
}

bool device_tree_build(const struct device_tree_contents *contents, struct wire_writer *tree,
                       struct error *error)
{
    tree->size = 0;
    struct builder builder = {.tree = wire_extend(tree, DEVICE_TREE_SIZE_LIMIT)};
    check(&builder, fdt_create(builder.tree, DEVICE_TREE_SIZE_LIMIT));
    check(&builder, fdt_finish_reservemap(builder.tree));
    add_root(&builder, contents);
    if (builder.status == 0)
        builder.status = fdt_finish(builder.tree);
    if (builder.status != 0)
        return failure(error, "cannot build the device tree: %s", fdt_strerror(builder.status));
    tree->size = fdt_totalsize(builder.tree);
    return true;
}
