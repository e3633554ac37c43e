/*
 * restore-timer: the host's part of a restore, through the monitor's own machine and snapshot
 * code, with no jail and no devices behind the slots. The guest only counts aloud, so it runs even
 * on a /dev/kvm that cannot boot Linux. restores.py drives this, a process for each sample.
 *
 *   save MIB DIRECTORY LAYERS   prints the last number that the guest said
 *   restore MIB DIRECTORY       prints the times to the first KVM_RUN, and the next number
 *   bare MIB                    prints the times for a VM, a slot, an irqchip and a vCPU
 *
 * The times are nanoseconds by the clock, and of CPU.
 */
#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/kvm.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/monitor/machine/machine.h"
#include "vmm/monitor/machine/x86_64/layout.h"
#include "vmm/monitor/saving/memory_draft.h"
#include "vmm/monitor/saving/memory_layers.h"
#include "vmm/monitor/saving/state_file.h"
#include "vmm/shared/layers/generation.h"

enum {
    /* As on the monitor's board: three disks, vsock, two file servers and the balloon. */
    VIRTIO_SLOTS = 7,
    /* Each layer has this many extents, too far apart to share a mapping. */
    SCATTERED_PAGES = 8
};

struct guest {
    struct guest_memory memory;
    struct machine *machine;
    sem_t spoke;
    uint32_t first_said;
    uint32_t last_said;
};

/* In nanoseconds. */
struct moment {
    uint64_t elapsed;
    uint64_t computed;
};

/* A global, since the wrapper that sets it can be given no context. */
static struct moment first_run;

static uint64_t read_clock(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

static struct moment now(void)
{
    return (struct moment){read_clock(CLOCK_MONOTONIC), read_clock(CLOCK_PROCESS_CPUTIME_ID)};
}

static void print_times(struct moment start, struct moment end)
{
    printf("%" PRIu64 " %" PRIu64 "\n", end.elapsed - start.elapsed, end.computed - start.computed);
}

/* The linker sends the machine's calls to these two through the wrappers: see CMakeLists.txt. */
int real_ioctl(int fd, unsigned long request, void *argument) __asm__("__real_ioctl");
int watched_ioctl(int fd, unsigned long request, void *argument) __asm__("__wrap_ioctl");
bool real_check(bool has_kvm, struct error *error) __asm__("__real_architecture_check_host");
bool lenient_check(bool has_kvm, struct error *error) __asm__("__wrap_architecture_check_host");

int watched_ioctl(int fd, unsigned long request, void *argument)
{
    if (request == KVM_RUN && first_run.elapsed == 0)
        first_run = now();
    return real_ioctl(fd, request, argument);
}

/* Whether Linux could boot is asked, since that takes time, but does not matter to this guest. */
bool lenient_check(bool has_kvm, struct error *error)
{
    return real_check(has_kvm, error) || has_kvm;
}

static void hear(void *context, uint64_t offset, void *data, uint32_t size, bool write)
{
    struct guest *guest = context;
    if (offset != 0 || size != sizeof guest->last_said || !write)
        return;
    memcpy(&guest->last_said, data, size);
    if (guest->first_said == 0) {
        guest->first_said = guest->last_said;
        sem_post(&guest->spoke);
    }
}

static void stopped(void *context, const char *reason)
{
    (void)context;
    fprintf(stderr, "restore-timer: %s\n", reason ?: "the guest reset itself");
    _exit(1);
}

static bool create_machine(struct guest *guest, struct error *error)
{
    const struct machine_config config = {
        .memory = &guest->memory, .vcpu_count = 1, .stopped = stopped};
    guest->machine = machine_create(&config, error);
    if (!guest->machine)
        return false;
    for (int index = 0; index <= VIRTIO_SLOTS; index++) {
        struct machine_slot *slot = machine_add_slot(
            guest->machine, index == 0 ? MACHINE_SLOT_SERIAL : MACHINE_SLOT_VIRTIO, error);
        if (!slot)
            return false;
        slot->access = hear;
        slot->context = guest;
    }
    return true;
}

static bool run_until_heard(struct guest *guest, struct error *error)
{
    if (!machine_resume(guest->machine, error))
        return false;
    sem_wait(&guest->spoke);
    machine_pause(guest->machine);
    return true;
}

static bool write_kernel(const char *path, struct error *error)
{
    static const uint8_t code[] = {
        0x66, 0xba, SERIAL_PORT & 0xff, SERIAL_PORT >> 8, /*        mov dx, SERIAL_PORT */
        0xff, 0xc0,                                       /* again: inc eax */
        0xef,                                             /*        out dx, eax */
        0xeb, 0xfb,                                       /*        jmp again */
    };
    const Elf64_Ehdr header = {
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64},
        .e_machine = EM_X86_64,
        .e_entry = HIGH_MEMORY,
        .e_phoff = sizeof header,
        .e_phentsize = sizeof(Elf64_Phdr),
        .e_phnum = 1,
    };
    const Elf64_Phdr segment = {
        .p_type = PT_LOAD,
        .p_offset = sizeof header + sizeof segment,
        .p_paddr = HIGH_MEMORY,
        .p_filesz = sizeof code,
        .p_memsz = sizeof code,
    };
    scoped_writer struct wire_writer file = {0};
    wire_put_raw(&file, &header, sizeof header);
    wire_put_raw(&file, &segment, sizeof segment);
    wire_put_raw(&file, code, sizeof code);
    return files_replace(path, file.data, file.size, DURABILITY_PROCESS, error);
}

/* The loader insists on one, but reads only its magic number. */
static bool write_initramfs(const char *path, struct error *error)
{
    static const char magic[] = "070701";
    return files_replace(path, magic, sizeof magic, DURABILITY_PROCESS, error);
}

static bool save_layer(struct guest_memory *memory, const char *directory, uint32_t generation,
                       struct error *error)
{
    uint64_t stride = memory->size / SCATTERED_PAGES;
    for (uint64_t offset = stride / 2; offset < memory->size; offset += stride) {
        uint8_t *page = memory->host + offset + (uint64_t)generation * GUEST_PAGE_SIZE;
        *page = 1;
        guest_memory_mark_dirty(memory, page, 1);
    }
    scoped_free char *path = generation_path(directory, KIND_MEMORY, generation);
    scoped(memory_draft_cleanup) struct memory_draft *draft =
        memory_draft_create(memory, path, error);
    return draft && memory_draft_finish(draft, error);
}

static bool save(struct guest *guest, uint64_t size, const char *directory, uint32_t layers,
                 struct error *error)
{
    scoped_free char *kernel = text_format("%s/kernel", directory);
    scoped_free char *initramfs = text_format("%s/initramfs", directory);
    scoped_free char *state_path = generation_path(directory, KIND_MACHINE, 1);
    const struct machine_boot boot = {kernel, initramfs, ""};
    scoped_writer struct wire_writer state = {0};
    if (!write_kernel(kernel, error) || !write_initramfs(initramfs, error) ||
        !machine_create_memory(&guest->memory, size, error) || !create_machine(guest, error) ||
        !machine_load_kernel(guest->machine, &boot, error) || !run_until_heard(guest, error) ||
        !machine_save(guest->machine, &state, error))
        return false;
    for (uint32_t generation = 1; generation <= layers; generation++) {
        if (!save_layer(&guest->memory, directory, generation, error))
            return false;
    }
    printf("%" PRIu32 "\n", guest->last_said);
    return state_file_write(state_path, &state, error);
}

static bool map_memory(struct guest_memory *memory, const char *directory, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    scoped_chain struct chain chain = {0};
    return files_list(directory, &names, error) &&
           chain_open(&chain, directory, &names, KIND_MEMORY, error) &&
           memory_layers_map(memory, &chain, NULL, error);
}

/* In the order of monitor_start. */
static bool restore(struct guest *guest, uint64_t size, const char *directory, struct error *error)
{
    struct moment started = now();
    scoped_free char *state_path = generation_path(directory, KIND_MACHINE, 1);
    scoped_writer struct wire_writer buffer = {0};
    struct wire_reader state;
    if (!machine_create_memory(&guest->memory, size, error) ||
        !map_memory(&guest->memory, directory, error) || !create_machine(guest, error) ||
        !state_file_read(state_path, &buffer, &state, error) ||
        !machine_restore(guest->machine, &state, error) || !run_until_heard(guest, error))
        return false;
    print_times(started, first_run);
    printf("%" PRIu32 "\n", guest->first_said);
    return true;
}

/* The VM is left for the exit to close. */
static bool call_bare(struct guest_memory *memory, uint64_t size, struct error *error)
{
    scoped_fd int kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    if (kvm < 0)
        return failure_errno(error, "cannot open /dev/kvm");
    if (!machine_create_memory(memory, size, error))
        return false;
    const struct kvm_userspace_memory_region slot = {.memory_size = size,
                                                     .userspace_addr = (uintptr_t)memory->host};
    struct moment started = now();
    int vm = ioctl(kvm, KVM_CREATE_VM, NULL);
    if (vm < 0 || ioctl(vm, KVM_SET_USER_MEMORY_REGION, &slot) < 0 ||
        ioctl(vm, KVM_CREATE_IRQCHIP, NULL) < 0 || ioctl(vm, KVM_CREATE_VCPU, NULL) < 0)
        return failure_errno(error, "KVM cannot create a machine");
    print_times(started, now());
    return true;
}

static bool dispatch(struct guest *guest, int count, char **arguments, struct error *error)
{
    uint64_t size = count > 2 ? strtoull(arguments[2], NULL, 10) << 20 : 0;
    if (count == 5 && strcmp(arguments[1], "save") == 0)
        return save(guest, size, arguments[3], strtoul(arguments[4], NULL, 10), error);
    if (count == 4 && strcmp(arguments[1], "restore") == 0)
        return restore(guest, size, arguments[3], error);
    if (count == 3 && strcmp(arguments[1], "bare") == 0)
        return call_bare(&guest->memory, size, error);
    return failure(error, "expected save MIB DIRECTORY LAYERS, restore MIB DIRECTORY or bare MIB");
}

int main(int count, char **arguments)
{
    struct guest guest = {0};
    struct error error;
    sem_init(&guest.spoke, 0, 0);
    if (dispatch(&guest, count, arguments, &error))
        return 0;
    fprintf(stderr, "restore-timer: %s\n", error.message);
    return 1;
}
